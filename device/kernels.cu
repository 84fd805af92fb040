/* The checks as kernels. The shim embeds them as a fatbin and finds them by name.
 *
 * A model's weights evict this code from L2. An H100 fetches a kernel's first 64 KiB as it
 * launches, and any other line only when a thread reaches it, which takes a microsecond or more. So
 * a kernel's body holds the usual clean paths and nothing else. What is QS_COLD follows it. */
#include "device/checks/non_finite/weight_probe.h"
#include "device/run.h"

/* Four blocks to a multiprocessor leave 64 registers, in which the clean path does not fit on
 * sm_120. */
#if __CUDA_ARCH__ >= 1200
#define CHECK_BLOCKS 3
#else
#define CHECK_BLOCKS 4
#endif

#define CHECK_KERNEL(size)                                                                         \
    extern "C" __global__ void __launch_bounds__(QS_THREADS, CHECK_BLOCKS)                         \
        quantsan_check_##size(const __grid_constant__ struct qs_##size##_list argument)            \
    {                                                                                              \
        qs_run_block(&argument.list, blockIdx.x);                                                  \
    }
CHECK_KERNEL(short)
CHECK_KERNEL(medium)
CHECK_KERNEL(long)

extern "C" __global__ void __launch_bounds__(QS_THREADS, 4)
    quantsan_weight_probe(const __grid_constant__ struct qs_weight_probe probe)
{
    qs_weight_probe_block(&probe, blockIdx.x);
}
