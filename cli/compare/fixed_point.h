/* Multiplies 4-bit weights by an input in 16-bit integers, which is twice as fast as in floats. */
#pragma once

#include "cli/checkpoint/decode/matrix.h"

struct qs_fixed_input;

/* The input for `count` columns from `first`, for the caller to free. Null if these, the matrix or
 * the processor do not suit. */
struct qs_fixed_input *qs_fix_input(const struct qs_matrix *matrix, size_t first, size_t count,
                                    const float *input);

void qs_multiply_fixed(const struct qs_fixed_input *input, const struct qs_coded_row *rows,
                       size_t count, float *sums);
