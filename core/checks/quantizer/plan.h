/* From the block quantizers of a call to the comparisons of a job. */
#pragma once

#include "core/plan/plan.h"

/* Once the op has run. Any outcome but QS_CHECKED leaves the plan's scans as they are. */
enum qs_outcome qs_plan_quantizer_checks(const struct qs_call *call, struct qs_plan *plan);
