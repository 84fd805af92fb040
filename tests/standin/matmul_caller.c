/* Calls cublasLtMatmul as a linked library does, by versioned symbol. ctypes alone would use dlsym,
 * and go round any preload. */
#include <cublasLt.h>

cublasStatus_t call_matmul(void *const *with, size_t workspace_bytes)
{
    return cublasLtMatmul(with[0], with[1], with[2], with[3], with[4], with[5], with[6], with[7],
                          with[8], with[9], with[10], with[11], NULL, with[12], workspace_bytes,
                          with[13]);
}
