/* What to scan for one call. launches.h deals that out to blocks. */
#pragma once

#include "core/call/call.h"
#include "device/protocol/job.h"

struct qs_plan {
    struct qs_job job;   /* the executor adds its memory */
    int operand_count;   /* of the job */
    int operands_seen;   /* of the call */
    uint16_t compared;   /* a bit per operand of the job that is a comparison */
    int product;         /* the operand of the job that is one, or 0 */
    uint64_t site_calls; /* made by the host; 0 if the call was given no site */
    bool in_front;       /* the inputs must be scanned before the op starts */
    bool first_run;      /* of the site, so sampled weights will be scanned whole */
    bool closes;         /* a closing launch is due */
};

enum qs_outcome qs_plan_call(const struct qs_call *call, struct qs_plan *plan);

/* Gives the job its executor's memory, as the checks address it. */
void qs_plan_attach(struct qs_plan *plan, struct qs_memory *memory, struct qs_mailbox *mailbox);

/* For the outputs that the op has returned. */
enum qs_outcome qs_plan_new_operands(const struct qs_call *call, struct qs_plan *plan);

/* Whether the op writes over what the view holds. */
bool qs_is_overwritten(const struct qs_call *call, const struct qs_view *view);

/* For an op that failed, and so may not have written them. */
void qs_plan_drop_outputs(struct qs_plan *plan);
