/* Describes a dense GEMM: output = alpha * input . weight + bias, where each factor is
 * its codes times its scale, and the sum runs along their contiguous axes. */
#pragma once

#include <stdbool.h>

/* Each int is an index into the call's operands, or QS_NO_OPERAND. */
struct qs_multiplication {
    bool is_known;
    bool promotes; /* partial sums move to FP32, even without block scales */
    int input, weight, output;
    int input_scale, weight_scale, alpha, bias;
    double alpha_number; /* used if `alpha` is QS_NO_OPERAND */
};
