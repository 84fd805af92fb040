/* A stand-in for one major version of cuBLASLt. It keeps descriptors, refuses those of the other
 * version, and computes nothing: a matmul runs the body that the test has set. */
#include <cublasLt.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ATTRIBUTES = 64 };

struct descriptor {
    int major;
    uint64_t values[MAX_ATTRIBUTES];
};

cublasStatus_t (*standin_matmul_body)(void);

static struct descriptor *create(void)
{
    struct descriptor *descriptor = calloc(1, sizeof *descriptor);
    descriptor->major = MAJOR;
    return descriptor;
}

static uint64_t *slot(void *handle, unsigned attribute)
{
    struct descriptor *descriptor = handle;
    if (descriptor->major != MAJOR || attribute >= MAX_ATTRIBUTES)
        abort();
    return &descriptor->values[attribute];
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle)
{
    *handle = (cublasLtHandle_t)create();
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *operation,
                                        cublasComputeType_t compute_type, cudaDataType_t scale_type)
{
    *operation = (cublasLtMatmulDesc_t)create();
    *slot(*operation, CUBLASLT_MATMUL_DESC_SCALE_TYPE) = scale_type;
    *slot(*operation, CUBLASLT_MATMUL_DESC_EPILOGUE) = CUBLASLT_EPILOGUE_DEFAULT;
    *slot(*operation, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE) = UINT32_MAX;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading)
{
    *layout = (cublasLtMatrixLayout_t)create();
    *slot(*layout, CUBLASLT_MATRIX_LAYOUT_TYPE) = type;
    *slot(*layout, CUBLASLT_MATRIX_LAYOUT_ROWS) = rows;
    *slot(*layout, CUBLASLT_MATRIX_LAYOUT_COLS) = columns;
    *slot(*layout, CUBLASLT_MATRIX_LAYOUT_LD) = leading;
    *slot(*layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) = 1;
    return CUBLAS_STATUS_SUCCESS;
}

#define ACCESSORS(Thing, Attribute)                                                                \
    cublasStatus_t Thing##SetAttribute(Thing##_t handle, Attribute attribute, const void *value,   \
                                       size_t size)                                                \
    {                                                                                              \
        memcpy(slot(handle, attribute), value, size);                                              \
        return CUBLAS_STATUS_SUCCESS;                                                              \
    }                                                                                              \
    cublasStatus_t Thing##GetAttribute(Thing##_t handle, Attribute attribute, void *value,         \
                                       size_t size, size_t *written)                               \
    {                                                                                              \
        memcpy(value, slot(handle, attribute), size);                                              \
        *written = size;                                                                           \
        return CUBLAS_STATUS_SUCCESS;                                                              \
    }

ACCESSORS(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)
ACCESSORS(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream)
{
    slot(handle, 0);
    return standin_matmul_body ? standin_matmul_body() : CUBLAS_STATUS_SUCCESS;
}
