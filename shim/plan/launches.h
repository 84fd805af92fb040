/* The launches of a plan. Each fills in the plan's job for about `budget` blocks, and returns it.
 */
#pragma once

#include "plan/plan.h"

/* Before the op, and over by the time that it starts. */
const struct qs_job *qs_launch_in_front(struct qs_plan *plan, uint32_t budget);

/* At the same time as the op, so it may even outlast the closing launch. */
const struct qs_job *qs_launch_beside(struct qs_plan *plan, uint32_t budget,
                                      uint32_t closing_budget);

const struct qs_job *qs_launch_behind(struct qs_plan *plan, uint32_t budget);
