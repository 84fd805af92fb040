/* Terms: what one expert adds to one row. They are summed, and reduced to segments. */
#pragma once

#include "cli/compare/prediction.h"

/* Outputs of one projection, or of a whole expert. */
struct qs_outputs_of {
    struct qs_estimate *estimates;
    float *bias; /* null for none */
    size_t count;
};

struct qs_term {
    int local, expert; /* `local` is -1 for an unused slot */
    float routing;
    bool has_free_factor; /* the size of the input is unknown */
    float input_factors[QS_MAX_SHARDS];
    struct qs_outputs_of outputs[QS_MAX_SHARDS];
};

/* Replaces the first of `halves` outputs with the activation of all. The uncertainty of each input
 * counts by the share `weight`. */
void qs_activate(struct qs_term *term, int halves, struct qs_activation activation, float weight);

/* Adds a row's segments to the prediction. `terms` has one for each slot. */
void qs_add_segments(struct qs_prediction *prediction, int row, const struct qs_term *terms);
