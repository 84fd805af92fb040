/* ATen/native/cuda/CUDALoops.cuh has two kernels whose parameters begin (int N, func_t f,
 * std::array<char *> data), with the one output in data[0]. They do not say how far that reaches,
 * but an output that has just been allocated lies within its block. */
#include "shim/hooks/launch/aten.h"

#include <fnmatch.h>

#include "core/schedule/accesses.h"

enum { DATA_PARAMETER = 2 };

bool qs_is_aten_elementwise(const char *name)
{
    /* Other functors may hold pointers of their own, and write through them. */
    return fnmatch("_ZN2at6native@(29vectorized|27unrolled)_elementwise_kernelI*"
                   "@(copy_kernel_cuda|FillFunctor|CUDAFunctor|naryFunctor)*St5arrayIPcLm*",
                   name, FNM_EXTMATCH) == 0;
}

bool qs_aten_add_writes(const struct qs_launch *launch, struct qs_ranges *writes)
{
    const void *output;
    if (!launch->parameters)
        return false;
    memcpy(&output, launch->parameters[DATA_PARAMETER], sizeof output);
    return qs_add_newest_block(writes, output);
}
