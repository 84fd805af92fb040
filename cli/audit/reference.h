/* --checkpoint: compares the KV and activation scales that a run used with the checkpoint's. */
#pragma once

#include <stdbool.h>

#include "cli/merge/report.h"

struct qs_reference;

/* The row for a table of flags. */
#define QS_CHECKPOINT_FLAG(path)                                                                   \
    {                                                                                              \
        "checkpoint", "PATH", "Hold KV and activation scales to this checkpoint's", &(path)        \
    }

/* Reads the checkpoint's scales. Ends the process if any of it cannot be read. With no path,
 * returns null. */
struct qs_reference *qs_open_reference(const char *path);
void qs_close_reference(struct qs_reference *reference);

/* Before a report's first source, and after its last. The second returns false if the checkpoint
 * has such scales and the run showed none. */
void qs_watch_scales(struct qs_reference *reference, struct qs_report *report);
bool qs_compare_scales(struct qs_reference *reference, struct qs_report *report);
