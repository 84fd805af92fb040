/* Checks a kernel launch if a rule names the kernel, or counts it if it leaves a gap. */
#include "shim/hooks/launch/launch.h"

#include "shim/hooks/launch/kernels.h"
#include "shim/hooks/launch/values.h"
#include "shim/intercept.h"
#include "shim/rules/bind.h"
#include "shim/stack.h"

struct hooked_launch {
    const struct qs_launch *launch;
    const struct qs_kernel *kernel;
    CUresult result;
};

static enum qs_outcome describe(void *context, struct qs_call *call)
{
    const struct hooked_launch *hooked = context;
    const struct qs_kernel *kernel = hooked->kernel;
    const struct qs_launch *launch = hooked->launch;
    struct qs_launch_values values;
    call->op = kernel->op;
    call->stream = launch->config->hStream ? launch->config->hStream : launch->default_stream;
    enum qs_outcome outcome =
        kernel->form ? qs_launch_values(kernel->form, launch, &values) : kernel->why_unchecked;
    if (outcome == QS_CHECKED)
        outcome = qs_bind(&kernel->form->entry_point, &values.arguments, call);
    if (outcome != QS_CHECKED) {
        call->on_gpu = call->is_placed = true;
        call->has_low_precision |= kernel->takes_fp8;
    }
    return outcome;
}

static bool forward(void *context)
{
    struct hooked_launch *hooked = context;
    hooked->result = hooked->launch->forward(hooked->launch);
    return hooked->result == CUDA_SUCCESS;
}

/* Most kernels are neither checked nor counted, and their launches cost only the lookup. */
static void identify_and_launch(void *context)
{
    struct hooked_launch *hooked = context;
    const struct qs_kernel *kernel = hooked->kernel = qs_kernel_of(hooked->launch->function);
    if (!kernel)
        qs_report_if_stopped();
    if (kernel && kernel->op && (kernel->form || !qs_launch_is_prepared()))
        qs_intercept(&(struct qs_hook){hooked, describe, .forward = forward});
    else
        forward(hooked);
}

CUresult qs_launch(const struct qs_launch *launch)
{
    if (!launch->config || !launch->function || !qs_should_check())
        return launch->forward(launch);
    struct hooked_launch hooked = {.launch = launch};
    /* Identifying a new kernel may search Triton's cache, which needs the larger stack too. */
    qs_with_stack(identify_and_launch, &hooked);
    return hooked.result;
}
