/* Plans the scans and the checks of one call. launches.h deals them out to blocks. */
#pragma once

#include "core/plan/job_plan.h"

enum qs_outcome qs_plan_call(const struct qs_call *call, struct qs_plan *plan);

/* Gives the job its executor's memory, as the checks address it. */
void qs_plan_attach(struct qs_plan *plan, struct qs_memory *memory, struct qs_mailbox *mailbox);

/* Likewise. `recorder` is null if the executor has none. */
void qs_plan_attach_recorder(struct qs_plan *plan, struct qs_recorder *recorder,
                             struct qs_sample_ring *ring);

/* For the outputs that the op has returned. */
enum qs_outcome qs_plan_new_operands(const struct qs_call *call, struct qs_plan *plan);

/* Has a rolling share of the weight in that slot scanned, in place of all of it. */
void qs_plan_sample_if_large(struct qs_plan *plan, int slot);

/* The checks that need the op's results. Any outcome but QS_CHECKED leaves the scans as they are.
 */
enum qs_outcome qs_plan_after_op(const struct qs_call *call, struct qs_plan *plan);

/* For an op that failed, and so may not have written its outputs. */
void qs_plan_drop_outputs(struct qs_plan *plan);

/* Once the executor has set the job's `generation` and `in_graph`. */
void qs_plan_for_assertion(struct qs_plan *plan);
