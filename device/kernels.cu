/* The checks as kernels. The shim embeds them as a fatbin and finds them by name. */
#include "run.h"

static __device__ __forceinline__ void run(const struct qs_job *job, bool plain)
{
#if __CUDA_ARCH__ >= 900
    /* Does nothing unless this is a programmatic launch, which may start before the op ends. */
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
    qs_run_block(job, blockIdx.x, plain);
}

extern "C" __global__ void __launch_bounds__(QS_LANES, 4)
    quantsan_check_plain(const __grid_constant__ struct qs_plain_job job)
{
    run((const struct qs_job *)&job, true);
}

extern "C" __global__ void __launch_bounds__(QS_LANES, 4)
    quantsan_check(const __grid_constant__ struct qs_job job)
{
    run(&job, false);
}
