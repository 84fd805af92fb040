/* What run, report and status have in common: logs to merge, and a report to write. */
#pragma once

#include "audit/reference.h"
#include "merge/report.h"

struct qs_request {
    char *const *paths; /* of logs and their folders; a null ends them */
    /* For one run: the files that were there before it, as qs_find_logs lists them. They are left
     * out, and so are the program's own. */
    json_t *stale;
    const char *ranks;              /* from --ranks */
    struct qs_reference *reference; /* from --checkpoint; may be null */
    struct qs_outputs outputs;
};

/* The row for a table of flags. */
#define QS_RANKS_FLAG(request)                                                                     \
    {                                                                                              \
        "ranks", "N", "Expect N ranks here, whatever the world size", &(request).ranks             \
    }

/* An empty report. Ends the process if the request is not valid. */
struct qs_report *qs_request_open(const struct qs_request *request);

/* Reads the logs as they are now. */
void qs_request_read(const struct qs_request *request, struct qs_report *report);

/* How many of the report's processes are in this `state`. A checkpoint is no process. */
int qs_count_state(const struct qs_report *report, const char *state);

/* Prints faults as they come, until the processes have ended or a signal says to stop, and then the
 * summary. Returns the exit status. */
int qs_follow(const struct qs_request *request);
