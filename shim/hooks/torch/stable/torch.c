/* Checks a call of a stable-ABI kernel. Every trampoline leads here. */
#include "shim/hooks/torch/stable/torch.h"

#include "shim/hooks/torch/stable/arguments.h"
#include "shim/hooks/torch/stable/runtime.h"
#include "shim/intercept.h"
#include "shim/rules/bind.h"
#include "shim/stack.h"

#ifndef __EXCEPTIONS
#error "Without -fexceptions, a kernel that throws would skip the cleanup."
#endif

struct kernel_call {
    uint64_t *stack, argument_count, result_count;
    const struct qs_torch_target *target;
};

struct hooked_call {
    struct kernel_call kernel;
    struct qs_hook hook;
    struct qs_torch_values values;
    struct qs_arguments arguments;
    bool has_returned;
};

static enum qs_outcome describe(void *context, struct qs_call *call)
{
    struct hooked_call *hooked = context;
    const struct qs_torch_target *target = hooked->kernel.target;
    bool has_rule = target->entry_point.rule_count > 0;
    call->op = qs_torch_takes_tensor(target->op) ? target->entry_point.op : NULL;
    /* The arguments of an op with no rule only tell whether it leaves a gap. */
    if (!has_rule && (!call->op || call->op->work == QS_WORK_MINOR))
        return QS_NO_RULE;
    enum qs_outcome outcome =
        qs_torch_arguments(target, hooked->kernel.stack, hooked->kernel.argument_count,
                           &hooked->values, &hooked->arguments);
    if (outcome != QS_CHECKED)
        return has_rule ? outcome : QS_NO_RULE;
    /* Tracing reaches a composite kernel, with tensors that have no memory. */
    if (hooked->values.has_meta_tensor) {
        call->op = NULL;
        return QS_NOTHING_TO_SCAN;
    }
    outcome = qs_bind(&target->entry_point, &hooked->arguments, call);
    if (call->op && call->on_gpu && !qs_torch_stream(call->device, &call->stream)) {
        call->is_placed = false;
        return outcome == QS_CHECKED ? QS_BAD_STREAM : outcome;
    }
    return outcome != QS_CHECKED || qs_torch_hold(&hooked->values) ? outcome : QS_OVER_LIMIT;
}

static void end_if_thrown(struct hooked_call *const *hooked)
{
    if (!(*hooked)->has_returned)
        qs_intercept_unwind(&(*hooked)->hook);
}

static bool forward(void *context)
{
    __attribute__((cleanup(end_if_thrown))) struct hooked_call *hooked = context;
    const struct kernel_call *kernel = &hooked->kernel;
    hooked->has_returned = false;
    kernel->target->real(kernel->stack, kernel->argument_count, kernel->result_count);
    return hooked->has_returned = true;
}

static void describe_results(void *context, struct qs_call *call)
{
    struct hooked_call *hooked = context;
    const struct kernel_call *kernel = &hooked->kernel;
    /* After a resize, the addresses in the plan point to freed memory. */
    if (!qs_torch_kept_storage(&hooked->values)) {
        call->results_outcome = QS_RESIZED;
    } else if (call->expects_results) {
        struct qs_torch_values values;
        struct qs_arguments results;
        call->results_outcome = qs_torch_results(kernel->target->op, kernel->stack,
                                                 kernel->result_count, &values, &results);
        if (call->results_outcome == QS_CHECKED)
            qs_bind_results(&kernel->target->entry_point, &hooked->arguments, &results, call);
    }
}

static void release_tensors(struct hooked_call *hooked)
{
    qs_torch_release(&hooked->values);
}

/* The decoded values are large, so this frame belongs on the larger stack too. */
static void intercept(void *kernel)
{
    __attribute__((cleanup(release_tensors))) struct hooked_call hooked;
    hooked.kernel = *(const struct kernel_call *)kernel;
    hooked.hook = (struct qs_hook){&hooked, describe, forward, describe_results, NULL};
    hooked.values.held = 0;
    qs_intercept(&hooked.hook);
}

void qs_torch_call(uint64_t *stack, uint64_t argument_count, uint64_t result_count,
                   const struct qs_torch_target *target)
{
    if (qs_should_check())
        qs_with_stack(intercept,
                      &(struct kernel_call){stack, argument_count, result_count, target});
    else
        target->real(stack, argument_count, result_count);
}
