/* The sampled reference of a dense GEMM. */
#pragma once

#include "core/plan/plan.h"

/* At `deep`. A call whose operands cannot be followed gets none. */
void qs_plan_product(const struct qs_call *call, struct qs_plan *plan);
