/* Which of a call's scales are reviewed, and for what. */
#pragma once

#include "core/plan/plan.h"

/* For a plan that has the operands that the op reads. A scale for which the job has no room left is
 * only scanned. */
void qs_plan_scale_checks(const struct qs_call *call, struct qs_plan *plan);
