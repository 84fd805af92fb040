/* What to scan for one call, and when. */
#pragma once

#include "call.h"
#include "job.h"

struct qs_plan {
    struct qs_job job; /* the executor adds its memory, then picks a launch with the calls below */
    int operand_count;
    uint16_t inputs; /* scanned whole by the opening launch */
    bool in_front;   /* the inputs must be scanned before the op starts */
    bool first_run;  /* of the site, so sampled weights will be scanned whole */
    bool closes;     /* a closing launch is due */
};

enum qs_outcome qs_plan_call(const struct qs_call *call, struct qs_plan *plan);

/* For an op that failed, and so may not have written them. */
void qs_plan_drop_outputs(struct qs_plan *plan);

uint64_t qs_plan_opening_tiles(const struct qs_plan *plan, bool whole_weights);
uint64_t qs_plan_closing_tiles(const struct qs_plan *plan);

/* The job of each launch. Both need to know how many blocks the closing one has. */
const struct qs_job *qs_plan_opening(struct qs_plan *plan, uint32_t closing_blocks);
const struct qs_job *qs_plan_closing(struct qs_plan *plan, uint32_t closing_blocks);
