/* The order of a model's weights, which is how the checks tell where a pass begins and what lies
 * downstream of what. A weight keeps its position whichever kernel is given it. All of this needs
 * qs_tables_lock. */
#pragma once

#include "core/call/call.h"

struct qs_weight {
    uint64_t key[4];
    uint32_t position;   /* grows along the model, with room between neighbours; 0 if it has none */
    uint32_t first_site; /* that was given it */
    bool is_inserted;    /* it first ran between two weights that were known */
    bool ends_pass;      /* the model has gone back to an earlier weight after it */
    bool may_be_loading; /* it has run once, on a square input */
    struct qs_weight *next;
};

static inline bool qs_may_end_pass(const struct qs_weight *weight)
{
    return weight->ends_pass || !weight->next;
}

struct qs_weight_visit {
    struct qs_weight *weight; /* null if memory has run out */
    bool is_placed_now, is_first;
    /* It is on a branch, such as a shared expert, that runs beside another or out of its turn. Such
     * a call must not move the pass's position. */
    bool is_aside;
};

/* For this thread's call on `primary->weight`. `expected` may be null, and spares a search. */
struct qs_weight_visit qs_weight_visit(const struct qs_call *call,
                                       const struct qs_primary_operands *primary, uint64_t device,
                                       uint32_t site, struct qs_weight *expected);

/* The last that this thread has run, or null. */
struct qs_weight *qs_last_weight(void);

/* For an op that always follows `weight`, which may have run unseen in a graph. */
void qs_weights_resume_at(struct qs_weight *weight);

void qs_weights_forget(void);
