/* Proves from a kernel's TTIR that it does nothing but quantize one dense buffer into another. */
#pragma once

#include "shim/hooks/launch/kernel_form.h"

/* It writes clamp(source / scale) to the result, for the first rows x columns values of both. */
struct qs_inductor_quantizer {
    int source, scale, result; /* among the launch's parameters */
    int source_dtype, result_dtype;
    bool writes_scales; /* one for each row, from its largest value. Else it reads a single one */
    double epsilon;     /* it scales no row as if its largest value were under this */
    int64_t columns;    /* 1 for an element-wise kernel, which does not know the real rows */
    int64_t block;      /* rows for each program of the grid */
    /* The count of rows is a parameter, or compiled in, or else all that the grid covers. */
    int rows_parameter; /* -1 if it is none */
    size_t rows_bytes;
    int64_t rows; /* 0 if it is not compiled in */
};

/* `parameters` must be named. False for any kernel with an op or an index that is not understood.
 */
bool qs_inductor_prove_quantizer(const char *cubin, const struct qs_kernel_parameters *parameters,
                                 struct qs_inductor_quantizer *quantizer);
