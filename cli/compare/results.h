/* Puts a comparison's results in the merged report. */
#pragma once

#include "cli/compare/match.h"

struct qs_results {
    const struct qs_checkpoint *checkpoint;
    struct qs_run_record *record;
    const struct qs_matches *matches;
    bool is_own_checkpoint;
    bool is_alone; /* the findings that the logs hold are left out */
};

/* Reads the logs a second time, to give each process its findings. */
void qs_report_results(const struct qs_results *results, struct qs_report *report, json_t *files);
