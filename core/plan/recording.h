/* Plans the samples of QUANTSAN_RECORD. */
#pragma once

#include "core/plan/job_plan.h"

/* Whether the call is a GEMM or an MoE op of a process that records. */
bool qs_is_recorded(const struct qs_call *call, const struct qs_primary_operands *primary);

/* For such a call, once its results are known and its checks have their slots. Gives the job the
 * recorder's arguments, or the reason why it has none. */
void qs_plan_recording(const struct qs_call *call, struct qs_plan *plan);
