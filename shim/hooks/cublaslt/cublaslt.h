/* The arguments of a cublasLtMatmul call, and their translation into a qs_call. */
#pragma once

#include <cublasLt.h>

#include "core/call/call.h"

/* The functions of one major version. Only its own library can read an opaque descriptor. */
struct qs_cublaslt {
    __typeof__(cublasLtMatmul) *matmul;
    __typeof__(cublasLtMatmulDescGetAttribute) *operation_attribute;
    __typeof__(cublasLtMatrixLayoutGetAttribute) *layout_attribute;
};

struct qs_matrix {
    const void *data;
    cublasLtMatrixLayout_t layout;
};

struct qs_matmul {
    const struct qs_cublaslt *library;
    cublasLtMatmulDesc_t operation;
    const void *alpha, *beta;
    struct qs_matrix a, b, c, d;
    cudaStream_t stream;
};

/* Fills in all of the call but its op. */
enum qs_outcome qs_describe_matmul(const struct qs_matmul *matmul, struct qs_call *call);
