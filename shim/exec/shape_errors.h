/* Reports the scales of a call that do not fit their data. */
#pragma once

#include "core/plan/plan.h"

/* Those from operand `first` on. In trap mode an error does not return. */
void qs_report_shape_mismatches(const struct qs_call *call, int first, const struct qs_plan *plan);
