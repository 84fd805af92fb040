/* The order of a model's weights, which is how the checks tell where a pass begins and what lies
 * downstream of what. A weight keeps its position whichever kernel is given it. */
#pragma once

#include "core/call/call.h"

struct qs_weight {
    uint64_t key[4];
    uint32_t position;   /* grows along the model, with room between neighbours */
    uint32_t first_site; /* that was given it */
    bool is_inserted;    /* it first ran between two weights that were known */
    bool ends_pass;      /* the model has gone back to an earlier weight after it */
    struct qs_weight *next;
};

/* For a call on `weight` at `site`, which follows a call on `previous`, if any. Needs
 * qs_tables_lock. Null if memory runs out. */
struct qs_weight *qs_weight_visit(const struct qs_view *weight, uint64_t device, uint32_t site,
                                  struct qs_weight *previous);

void qs_weights_forget(void);
