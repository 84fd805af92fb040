/* Decodes a stack's arguments and results. Slots carry no type, so types come from the schema or,
 * if that was declared in Python, from a rule's args line. */
#include "shim/hooks/torch/stable/arguments.h"

bool qs_torch_takes_tensor(const struct qs_torch_op *op)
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

enum qs_outcome qs_torch_arguments(const struct qs_torch_target *target, const uint64_t *stack,
                                   uint64_t count, struct qs_torch_values *values,
                                   struct qs_arguments *arguments)
{
    const struct qs_torch_schema *schema = target->op->schema;
    *arguments = (struct qs_arguments){values->values, (int)count, qs_torch_decode,
                                       schema ? schema->names : NULL};
    if (!schema && !target->op->has_bad_schema)
        return read_as_claimed(&target->entry_point, stack, count, values);
    if (!schema || (uint64_t)schema->argument_count != count)
        return QS_BAD_SCHEMA;
    return qs_torch_read(values, stack, schema->arguments, schema->argument_count, false);
}

enum qs_outcome qs_torch_results(const struct qs_torch_op *op, const uint64_t *stack,
                                 uint64_t count, struct qs_torch_values *values,
                                 struct qs_arguments *results)
{
    const struct qs_torch_schema *schema = op->schema;
    if (!schema)
        return QS_BAD_SIGNATURE;
    if ((uint64_t)schema->result_count != count)
        return QS_BAD_SCHEMA;
    enum qs_outcome outcome = qs_torch_read(values, stack, schema->results, (int)count, false);
    *results = (struct qs_arguments){values->values, (int)count, qs_torch_decode, NULL};
    if (outcome == QS_CHECKED && count == 1 && values->values[0].type == QS_VALUE_LIST) {
        results->items = values->values[0].list.items;
        results->count = (int)values->values[0].list.count;
    }
    return outcome;
}
