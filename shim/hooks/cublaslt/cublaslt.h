/* A cublasLtMatmul call, and its translation. */
#pragma once

#include <cublasLt.h>

#include "core/call/call.h"

/* One major version's functions. Descriptors are opaque, so only their own library can read them.
 */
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
