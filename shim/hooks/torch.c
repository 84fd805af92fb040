/* What each trampoline does: decode, check, forward. */
#include "hooks/torch.h"

#include <errno.h>

#include "check.h"
#include "hooks/torch_arguments.h"
#include "hooks/torch_runtime.h"
#include "rules/bind.h"

#ifndef __EXCEPTIONS
#error "Without -fexceptions, a kernel that throws would skip the cleanup."
#endif

struct checked_call {
    struct qs_torch_values values;
    struct qs_arguments arguments;
    struct qs_call call;
    struct qs_ticket ticket;
    bool succeeded;
};

struct qs_op *qs_torch_counted_as(const struct qs_torch_target *target)
{
    const struct qs_entry_point *entry_point = &target->entry_point;
    return entry_point->rule_count ? entry_point->rules[0]->op : entry_point->unruled;
}

/* As qs_bind. The tensors are held if it returns QS_CHECKED. */
static enum qs_outcome bind(const struct qs_torch_target *target, const uint64_t *stack,
                            uint64_t count, struct checked_call *checked)
{
    struct qs_call *call = &checked->call;
    call->op = qs_torch_takes_tensor(target->op) ? qs_torch_counted_as(target) : NULL;
    if (target->entry_point.rule_count == 0)
        return QS_NO_RULE;
    enum qs_outcome outcome =
        qs_torch_arguments(target, stack, count, &checked->values, &checked->arguments);
    if (outcome != QS_CHECKED)
        return outcome;
    /* Tracing reaches a composite kernel, with tensors that have no memory. */
    if (checked->values.has_meta_tensor) {
        call->op = NULL;
        return QS_NOTHING_TO_SCAN;
    }
    outcome = qs_bind(&target->entry_point, &checked->arguments, call);
    if (outcome != QS_CHECKED)
        return outcome;
    call->stream = NULL;
    if (call->on_gpu && !qs_torch_stream(call->device, &call->stream))
        return QS_BAD_STREAM;
    if (qs_torch_hold(&checked->values))
        return QS_CHECKED;
    qs_torch_release(&checked->values);
    return QS_OVER_LIMIT;
}

/* False for a call that is forwarded with no check. */
static bool describe(const struct qs_torch_target *target, const uint64_t *stack, uint64_t count,
                     struct checked_call *checked)
{
    int host_errno = errno;
    enum qs_outcome outcome = bind(target, stack, count, checked);
    if (outcome != QS_CHECKED && checked->call.op)
        qs_unchecked(checked->call.op, outcome);
    errno = host_errno;
    return outcome == QS_CHECKED;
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
    qs_after(&(*checked)->ticket, (*checked)->succeeded);
    qs_torch_release(&(*checked)->values);
}

void qs_torch_call(uint64_t *stack, uint64_t argument_count, uint64_t result_count,
                   const struct qs_torch_target *target)
{
    struct checked_call storage;
    if (!qs_should_check() || !describe(target, stack, argument_count, &storage)) {
        target->real(stack, argument_count, result_count);
        return;
    }
    storage.succeeded = false;
    qs_before(&storage.call, &storage.ticket);
    __attribute__((cleanup(finish))) struct checked_call *checked = &storage;
    target->real(stack, argument_count, result_count);
    /* After a resize, the addresses in the plan are of freed memory. */
    checked->succeeded = qs_torch_stayed_put(&checked->values);
    if (checked->succeeded && checked->call.expects_results)
        add_results(target, stack, result_count, checked);
}
