/* Another preloaded library, written as most are: it wraps some of the same functions, with no
 * symbol versions, and says on standard error each time that it is reached. */
#include <cublasLt.h>
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>

#define NEXT(name) (fputs("rival " #name "\n", stderr), (__typeof__(name) *)dlsym(RTLD_NEXT, #name))

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_bytes, cudaStream_t stream)
{
    return NEXT(cublasLtMatmul)(handle, operation, alpha, a, a_layout, b, b_layout, beta, c,
                                c_layout, d, d_layout, algorithm, workspace, workspace_bytes,
                                stream);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned block_x,
                        unsigned block_y, unsigned block_z, unsigned shared, CUstream stream,
                        void **parameters, void **extra)
{
    return NEXT(cuLaunchKernel)(function, x, y, z, block_x, block_y, block_z, shared, stream,
                                parameters, extra);
}
