/* Picks the kernel for a list of jobs, and launches it in a stream. */
#include "shim/exec/launch.h"

#include "core/plan/launches.h"

CUfunction qs_kernel_for(const struct qs_context *context, const struct qs_job_list *list)
{
    uint32_t bytes = qs_list_bytes(list);
    if (bytes <= QS_SHORT_LIST_BYTES)
        return context->short_kernel;
    return bytes <= QS_MEDIUM_LIST_BYTES ? context->medium_kernel : context->long_kernel;
}

enum qs_outcome qs_launch_checks(const struct qs_context *context, CUstream stream,
                                 const struct qs_job_list *list, bool is_early)
{
    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {list->blocks,      1,      1,
                             QS_THREADS,        1,      1,
                             .hStream = stream, &early, is_early && context->kernels_wait};
    void *arguments[] = {(void *)list};
    CUresult result =
        qs_driver.cuLaunchKernelEx(&config, qs_kernel_for(context, list), arguments, NULL);
    /* A capture that the host broke is no failure of the shim's. */
    if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return QS_BAD_STREAM;
    return qs_driver_succeeded(result, "cuLaunchKernelEx") ? QS_CHECKED : QS_STOPPED;
}
