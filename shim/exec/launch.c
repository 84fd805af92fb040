/* Picks a job's kernel, and launches it past the hooks. */
#include "shim/exec/launch.h"

enum { BLOCKS_PER_MULTIPROCESSOR = 4 };

CUfunction qs_kernel_for(const struct qs_context *context, const struct qs_job *job)
{
    return qs_is_plain(job) ? context->plain_kernel : context->general_kernel;
}

uint32_t qs_full_grid(const struct qs_context *context)
{
    return context->multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
}

/* A capture that the host broke is no failure of the shim's. */
enum qs_outcome qs_outcome_of(CUresult result, const char *name)
{
    if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return QS_BAD_STREAM;
    return qs_driver_succeeded(result, name) ? QS_CHECKED : QS_STOPPED;
}

enum qs_outcome qs_launch_job(const struct qs_pending_call *pending, const struct qs_job *job,
                              bool is_early)
{
    const struct qs_context *context = pending->cuda.context;
    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {job->header.blocks,
                             1,
                             1,
                             QS_THREADS,
                             1,
                             1,
                             .hStream = pending->call->stream,
                             &early,
                             is_early && context->kernels_wait};
    void *arguments[] = {(void *)job};
    return qs_outcome_of(
        qs_driver.cuLaunchKernelEx(&config, qs_kernel_for(context, job), arguments, NULL),
        "cuLaunchKernelEx");
}
