/* The checks as kernels. The shim embeds them as a fatbin and finds them by name. */
#include "device/checks/non_finite/weight_probe.h"
#include "device/run.h"

extern "C" __global__ void __launch_bounds__(QS_THREADS, 4)
    quantsan_check_plain(const __grid_constant__ struct qs_plain_job job)
{
    qs_run_block((const struct qs_job *)&job, blockIdx.x, true);
}

extern "C" __global__ void __launch_bounds__(QS_THREADS, 4)
    quantsan_check(const __grid_constant__ struct qs_general_job job)
{
    qs_run_block((const struct qs_job *)&job, blockIdx.x, false);
}

extern "C" __global__ void __launch_bounds__(QS_THREADS, 4)
    quantsan_check_long(const __grid_constant__ struct qs_job job)
{
    qs_run_block(&job, blockIdx.x, false);
}

extern "C" __global__ void __launch_bounds__(QS_THREADS, 6)
    quantsan_weight_probe(const __grid_constant__ struct qs_weight_probe weight_probe)
{
    qs_weight_probe_block(&weight_probe, blockIdx.x);
}
