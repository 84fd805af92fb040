/* The `gap` lines of the log, and their warnings. The reporter's lock guards this. */
#pragma once

#include "shim/report/summary.h"

/* Writes the gaps that are new. */
void qs_report_gaps(struct qs_summary *summary);
