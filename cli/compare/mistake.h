/* The usual mistakes of loaders and kernels. A prediction can be made with one, to see if it fits.
 */
#pragma once

#include "cli/compare/target.h"

enum qs_mistake_kind {
    QS_NO_MISTAKE,
    QS_SCALE_MISUSED,
    QS_SCALE_OF_ANOTHER,
    QS_HALVES_SWAPPED,
    QS_INPUTS_LOST,
    QS_CLAMP_MISSING,
    QS_BIAS_MISSING,
    QS_BIAS_REPEATED, /* on a rank that is not the first */
    /* These are seen in the outputs, with no second prediction. */
    QS_CONSTANT_FACTOR,
    QS_ROWS_OF_ZEROS,
    QS_WRONG_SLICE,
    QS_WRONG_EXPERT,
    QS_UNEXPLAINED,
};

enum { QS_OF_BLOCKS = 1, QS_OF_GLOBAL = 2 };

struct qs_mistake {
    enum qs_mistake_kind kind;
    unsigned projections; /* as bits: those whose scales it changes */
    unsigned scales;      /* QS_OF_BLOCKS, QS_OF_GLOBAL or both */
    enum qs_scale_handling use;
    /* The scales come from `donor`, or else from the target itself, where QS_NONE is the same
     * expert or projection. With a `donor_expert`, only `expert` takes them, unless they swap. */
    const struct qs_matrix *donor;
    int expert, donor_expert, donor_projection;
    bool is_swap;
    uint64_t first_lost, end_lost; /* of the site's inputs */
};

/* Changes a copy of a projection's matrix as the mistake would. Returns whether it did. */
bool qs_apply_mistake(struct qs_matrix *copy, const struct qs_mistake *mistake,
                      struct qs_target *target, int expert, int projection);
