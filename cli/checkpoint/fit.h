/* Matches a scale's shape to its weight's, with the granularities that kernels are checked by.
 * */
#pragma once

#include "cli/checkpoint/checkpoint.h"

struct qs_scale_fit {
    enum { QS_FIT_UNKNOWN, QS_FIT_NONE, QS_FIT_PLAIN, QS_FIT_TRANSPOSED } outcome;
    struct qs_granularity granularity; /* the one that fits, or the first that was expected */
    struct qs_shape basis;             /* the weight, in values: a matrix, or a stack of them */
    uint32_t value_bits;
};

struct qs_scale_fit qs_fit_scale(const struct qs_module_tensor *scale);
