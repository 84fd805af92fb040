/* What each trampoline does: decode, check, forward. */
#include "shim/hooks/torch/stable/torch.h"

#include <errno.h>

#include "shim/hooks/torch/stable/arguments.h"
#include "shim/hooks/torch/stable/runtime.h"
#include "shim/intercept.h"
#include "shim/rules/bind.h"
#include "shim/stack.h"

#ifndef __EXCEPTIONS
#error "Without -fexceptions, a kernel that throws would skip the cleanup."
#endif

struct checked_call {
    struct qs_torch_values values;
    struct qs_arguments arguments;
    struct qs_call call;
    struct qs_pending_call pending;
    bool succeeded;
};

struct qs_op *qs_torch_counted_as(const struct qs_torch_target *target)
{
    const struct qs_entry_point *entry_point = &target->entry_point;
    return entry_point->rule_count ? entry_point->rules[0]->op : entry_point->unruled;
}

static enum qs_outcome bind(const struct qs_torch_target *target, const uint64_t *stack,
                            uint64_t count, struct checked_call *checked)
{
    struct qs_call *call = &checked->call;
    bool has_rule = target->entry_point.rule_count > 0;
    call->op = qs_torch_takes_tensor(target->op) ? qs_torch_counted_as(target) : NULL;
    qs_survey(NULL, call);
    /* The arguments of an op with no rule only tell whether it leaves a gap. */
    if (!has_rule && (!call->op || call->op->work == QS_WORK_MINOR))
        return QS_NO_RULE;
    enum qs_outcome outcome =
        qs_torch_arguments(target, stack, count, &checked->values, &checked->arguments);
    if (outcome != QS_CHECKED)
        return has_rule ? outcome : QS_NO_RULE;
    /* Tracing reaches a composite kernel, with tensors that have no memory. */
    if (checked->values.has_meta_tensor) {
        call->op = NULL;
        return QS_NOTHING_TO_SCAN;
    }
    outcome = qs_bind(&target->entry_point, &checked->arguments, call);
    call->stream = NULL;
    if (call->op && call->on_gpu && !qs_torch_stream(call->device, &call->stream)) {
        call->is_placed = false;
        return outcome == QS_CHECKED ? QS_BAD_STREAM : outcome;
    }
    return outcome != QS_CHECKED || qs_torch_hold(&checked->values) ? outcome : QS_OVER_LIMIT;
}

static void add_results(const struct qs_torch_target *target, const uint64_t *stack, uint64_t count,
                        struct checked_call *checked)
{
    struct qs_torch_values values;
    struct qs_arguments results;
    checked->call.results_outcome = qs_torch_results(target->op, stack, count, &values, &results);
    if (checked->call.results_outcome == QS_CHECKED)
        qs_bind_results(&target->entry_point, &checked->arguments, &results, &checked->call);
}

static void finish(struct checked_call *const *checked)
{
    qs_after(&(*checked)->pending, (*checked)->succeeded);
    qs_torch_release(&(*checked)->values);
}

struct hooked_call {
    uint64_t *stack, argument_count, result_count;
    const struct qs_torch_target *target;
};

static void check_call(void *context)
{
    const struct hooked_call *hooked = context;
    struct checked_call storage;
    storage.succeeded = false;
    storage.values.held = 0;
    int host_errno = errno;
    enum qs_outcome outcome = bind(hooked->target, hooked->stack, hooked->argument_count, &storage);
    errno = host_errno;
    qs_before(&storage.call, outcome, &storage.pending);
    __attribute__((cleanup(finish))) struct checked_call *checked = &storage;
    hooked->target->real(hooked->stack, hooked->argument_count, hooked->result_count);
    checked->succeeded = true;
    /* After a resize, the addresses in the plan are of freed memory. */
    if (outcome == QS_CHECKED && !qs_torch_stayed_put(&checked->values))
        checked->call.results_outcome = QS_RESIZED;
    else if (outcome == QS_CHECKED && checked->call.expects_results)
        add_results(hooked->target, hooked->stack, hooked->result_count, checked);
}

void qs_torch_call(uint64_t *stack, uint64_t argument_count, uint64_t result_count,
                   const struct qs_torch_target *target)
{
    if (qs_should_check())
        qs_with_stack(check_call,
                      &(struct hooked_call){stack, argument_count, result_count, target});
    else
        target->real(stack, argument_count, result_count);
}
