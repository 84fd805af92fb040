/* Describes a call's weights and their scales to the check for drift. */
#pragma once

#include "core/plan/job_plan.h"

/* For once the scale check has its slots. Leaves the job's cells to qs_baselines_attach. */
void qs_lower_watched(const struct qs_call *call, const struct qs_call_operand *weight,
                      struct qs_plan *plan);
