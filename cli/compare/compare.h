/* Holds a run's record to its checkpoint. */
#pragma once

#include "cli/checkpoint/checkpoint.h"
#include "cli/merge/report.h"

/* Reads the logs as qs_read_and_compare does, and adds what their record shows. With `is_alone`,
 * the findings that the logs hold are left out. */
void qs_compare_record(const struct qs_checkpoint *checkpoint, struct qs_report *report,
                       json_t *files, bool is_alone);
