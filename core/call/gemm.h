/* What a call says of a dense GEMM: output = alpha * input . weight + bias, where each factor is
 * its codes times its scale, and the sum runs along their contiguous axes. */
#pragma once

#include <stdbool.h>

/* Operands are among the call's, or QS_NO_OPERAND. All zeros is a call that says nothing. */
struct qs_multiplication {
    bool is_known;
    bool promotes; /* it moves its sums to FP32 as it goes, even without block scales */
    int input, weight, output;
    int input_scale, weight_scale, alpha, bias;
    double alpha_number; /* where `alpha` is no operand */
};
