/* Checks a call of a stable-ABI kernel. Every trampoline leads here. */
#include "shim/hooks/torch/stable/runtime.h"
#include "shim/hooks/torch/stable/trampolines.h"
#include "shim/hooks/torch/stable/values.h"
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
    bool has_returned;
};

/* Whether a call that has no rule is worth counting. */
static bool takes_tensor(const struct qs_torch_op *op)
{
    const struct qs_torch_schema *schema = op->schema;
    for (int i = 0; schema && i < schema->argument_count; i++)
        if (schema->arguments[i].base == QS_TORCH_TENSOR)
            return true;
    return !schema;
}

/* An args line does not say what a list's items are, so they are left opaque. */
static struct qs_torch_type claimed_type(const struct qs_parameter *parameter)
{
    static const struct qs_torch_type types[] = {
        [QS_DECLARED_TENSOR] = {QS_TORCH_TENSOR, 0, 0},
        [QS_DECLARED_INT] = {QS_TORCH_INT, 0, 0},
        [QS_DECLARED_BOOL] = {QS_TORCH_BOOL, 0, 0},
        [QS_DECLARED_FLOAT] = {QS_TORCH_FLOAT, 0, 0},
        [QS_DECLARED_STR] = {QS_TORCH_STR, 0, 0},
        [QS_DECLARED_LIST] = {QS_TORCH_OPAQUE, 1, 1},
        [QS_DECLARED_ANY] = {QS_TORCH_OPAQUE, 0, 0},
    };
    struct qs_torch_type type = types[parameter->declared];
    if (parameter->declared != QS_DECLARED_ANY && parameter->accepts >> QS_VALUE_NONE & 1) {
        type.depth++;
        type.lists <<= 1;
    }
    return type;
}

static enum qs_outcome read_as_claimed(const struct qs_entry_point *entry_point,
                                       const uint64_t *stack, uint64_t count,
                                       struct qs_torch_values *values)
{
    _Static_assert((int)QS_MAX_ARGUMENTS <= (int)QS_TORCH_MAX_VALUES, "a signature fits");
    for (int r = 0; r < entry_point->rule_count; r++) {
        const struct qs_rule *rule = entry_point->rules[r];
        for (int s = 0; s < rule->signature_count; s++) {
            const struct qs_signature *signature = &rule->signatures[s];
            if (signature->by_name_only || (uint64_t)signature->count != count)
                continue;
            struct qs_torch_type types[QS_MAX_ARGUMENTS];
            for (int i = 0; i < signature->count; i++)
                types[i] = claimed_type(&signature->parameters[i]);
            enum qs_outcome outcome = qs_torch_read(values, stack, types, signature->count, true);
            if (outcome != QS_BAD_SIGNATURE)
                return outcome;
        }
    }
    return QS_BAD_SIGNATURE;
}

/* Slots carry no type, so types come from the schema or, if that was declared in Python, from a
 * rule's args line. */
static enum qs_outcome read_arguments(const struct qs_torch_target *target, const uint64_t *stack,
                                      uint64_t count, struct qs_torch_values *values)
{
    const struct qs_torch_schema *schema = target->op->schema;
    if (!schema && !target->op->has_bad_schema)
        return read_as_claimed(&target->entry_point, stack, count, values);
    if (!schema || (uint64_t)schema->argument_count != count)
        return QS_BAD_SCHEMA;
    enum qs_outcome outcome =
        qs_torch_read(values, stack, schema->arguments, schema->argument_count, false);
    values->slots.names = schema->names;
    return outcome;
}

/* The items of a list that is the only result count as the results. */
static enum qs_outcome read_results(const struct qs_torch_op *op, const uint64_t *stack,
                                    uint64_t count, struct qs_torch_values *values)
{
    const struct qs_torch_schema *schema = op->schema;
    if (!schema)
        return QS_BAD_SIGNATURE;
    if ((uint64_t)schema->result_count != count)
        return QS_BAD_SCHEMA;
    enum qs_outcome outcome = qs_torch_read(values, stack, schema->results, (int)count, false);
    if (outcome == QS_CHECKED && count == 1 && values->values[0].type == QS_VALUE_LIST) {
        values->slots.items = values->values[0].list.items;
        values->slots.count = (int)values->values[0].list.count;
    }
    return outcome;
}

static enum qs_outcome describe(void *context, struct qs_call *call)
{
    struct hooked_call *hooked = context;
    const struct qs_torch_target *target = hooked->kernel.target;
    bool has_rule = target->entry_point.rule_count > 0;
    call->op = takes_tensor(target->op) ? target->entry_point.op : NULL;
    /* The arguments of an op with no rule only tell whether it leaves a gap. */
    if (!has_rule && (!call->op || call->op->work == QS_WORK_MINOR))
        return QS_NO_RULE;
    enum qs_outcome outcome = read_arguments(target, hooked->kernel.stack,
                                             hooked->kernel.argument_count, &hooked->values);
    if (outcome != QS_CHECKED)
        return has_rule ? outcome : QS_NO_RULE;
    /* Tracing reaches a composite kernel, with tensors that have no memory. */
    if (hooked->values.has_meta_tensor) {
        call->op = NULL;
        return QS_NOTHING_TO_SCAN;
    }
    outcome = qs_bind(&target->entry_point, &hooked->values.slots, call);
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
        call->results_outcome =
            read_results(kernel->target->op, kernel->stack, kernel->result_count, &values);
        if (call->results_outcome == QS_CHECKED)
            qs_bind_results(&kernel->target->entry_point, &hooked->values.slots, &values.slots,
                            call);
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
