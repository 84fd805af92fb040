/* The launch hook: decode, check, forward. */
#include "hooks/launch.h"

#include <errno.h>

#include "check.h"
#include "hooks/kernels.h"
#include "hooks/launch_values.h"
#include "rules/bind.h"

/* False for a launch that is forwarded with no check. */
static bool describe(const struct qs_kernel *kernel, const struct qs_launch *launch,
                     struct qs_call *call)
{
    int host_errno = errno;
    struct qs_launch_values values;
    call->op = kernel->op;
    enum qs_outcome outcome = qs_launch_values(kernel->form, launch, &values);
    if (outcome == QS_CHECKED)
        outcome = qs_bind(&kernel->form->entry_point, &values.arguments, call);
    if (outcome != QS_CHECKED && call->op)
        qs_unchecked(call->op, outcome);
    call->stream = launch->config->hStream ? launch->config->hStream : launch->default_stream;
    errno = host_errno;
    return outcome == QS_CHECKED;
}

/* Out of line, so that a launch with no rule does not pay for this frame. */
__attribute__((noinline)) static CUresult launch_checked(const struct qs_kernel *kernel,
                                                         const struct qs_launch *launch)
{
    struct qs_call call;
    if (!describe(kernel, launch, &call))
        return launch->forward(launch);
    struct qs_ticket ticket;
    qs_before(&call, &ticket);
    CUresult result = launch->forward(launch);
    qs_after(&ticket, result == CUDA_SUCCESS);
    return result;
}

CUresult qs_launch(const struct qs_launch *launch)
{
    const struct qs_kernel *kernel = launch->config && launch->function && qs_should_check()
                                         ? qs_kernel_of(launch->function)
                                         : NULL;
    if (!kernel)
        qs_report_if_stopped();
    if (kernel && kernel->form)
        return launch_checked(kernel, launch);
    if (kernel && kernel->op)
        qs_unchecked(kernel->op, kernel->why_unchecked);
    return launch->forward(launch);
}
