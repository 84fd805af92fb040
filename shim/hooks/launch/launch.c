/* The launch hook: decode, check, forward. */
#include "shim/hooks/launch/launch.h"

#include <errno.h>

#include "shim/hooks/launch/kernels.h"
#include "shim/hooks/launch/values.h"
#include "shim/intercept.h"
#include "shim/rules/bind.h"
#include "shim/stack.h"

static enum qs_outcome describe(const struct qs_kernel *kernel, const struct qs_launch *launch,
                                struct qs_call *call)
{
    int host_errno = errno;
    struct qs_launch_values values;
    call->op = kernel->op;
    qs_survey(NULL, call);
    enum qs_outcome outcome =
        kernel->form ? qs_launch_values(kernel->form, launch, &values) : kernel->why_unchecked;
    if (outcome == QS_CHECKED)
        outcome = qs_bind(&kernel->form->entry_point, &values.arguments, call);
    if (outcome != QS_CHECKED) {
        call->on_gpu = call->is_placed = true;
        call->has_low_precision |= kernel->takes_fp8;
    }
    call->stream = launch->config->hStream ? launch->config->hStream : launch->default_stream;
    errno = host_errno;
    return outcome;
}

/* Out of line, so that a launch that is not counted does not pay for this frame. */
__attribute__((noinline)) static CUresult launch_counted(const struct qs_kernel *kernel,
                                                         const struct qs_launch *launch)
{
    struct qs_call call;
    struct qs_pending_call pending;
    qs_before(&call, describe(kernel, launch, &call), &pending);
    CUresult result = launch->forward(launch);
    qs_after(&pending, result == CUDA_SUCCESS);
    return result;
}

struct hooked_launch {
    const struct qs_launch *launch;
    CUresult result;
};

static void check_launch(void *context)
{
    struct hooked_launch *hooked = context;
    const struct qs_launch *launch = hooked->launch;
    const struct qs_kernel *kernel = qs_kernel_of(launch->function);
    if (!kernel)
        qs_report_if_stopped();
    bool counts = kernel && kernel->op && (kernel->form || !qs_launch_is_prepared());
    hooked->result = counts ? launch_counted(kernel, launch) : launch->forward(launch);
}

CUresult qs_launch(const struct qs_launch *launch)
{
    if (!launch->config || !launch->function || !qs_should_check())
        return launch->forward(launch);
    struct hooked_launch hooked = {launch, CUDA_SUCCESS};
    qs_with_stack(check_launch, &hooked);
    return hooked.result;
}
