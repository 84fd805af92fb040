/* The launches of a plan. Each fills in the plan's job for about `budget` blocks, and returns it.
 */
#pragma once

#include "core/plan/plan.h"
#include "device/checks/non_finite/weight_probe.h"

/* Before the op, and over by the time that it starts. */
const struct qs_job *qs_launch_in_front(struct qs_plan *plan, uint32_t budget);

/* At the same time as the op, so it may even outlast the post-op launch. It leaves a sampled weight
 * to a weight probe where it can, and then says `is_probed`. */
const struct qs_job *qs_launch_beside(struct qs_plan *plan, uint32_t budget);
struct qs_weight_probe qs_weight_probe_of(const struct qs_plan *plan);

const struct qs_job *qs_launch_behind(struct qs_plan *plan, uint32_t budget);

/* After the op, as the call's only launch. */
const struct qs_job *qs_launch_once(struct qs_plan *plan, uint32_t budget);
