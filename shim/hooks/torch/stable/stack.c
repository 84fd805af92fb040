/* Decodes a stable-ABI stack. Slots carry no type, so types come from the schema or, if that was
 * declared in Python, from a rule's args line. */
#include "shim/hooks/torch/stable/stack.h"

#include <string.h>

#include "shim/hooks/torch/addresses.h"
#include "shim/hooks/torch/stable/runtime.h"

/* The parameters of a qs_torch_kernel. */
enum { STACK, ARGUMENT_COUNT, RESULT_COUNT };

static enum qs_outcome read_string(struct qs_torch_values *values, int index,
                                   qs_torch_string handle)
{
    const char *data;
    size_t size;
    if (qs_torch_runtime()->torch_string_c_str(handle, &data) ||
        qs_torch_runtime()->torch_string_length(handle, &size))
        return QS_BAD_SIGNATURE;
    return qs_torch_set_string(values, index, data, size);
}

static struct qs_value plain_value(enum qs_torch_base base, uint64_t slot)
{
    struct qs_value value = {.type = base == QS_TORCH_OPAQUE ? QS_VALUE_OTHER : QS_VALUE_NUMBER};
    if (base == QS_TORCH_FLOAT)
        memcpy(&value.number, &slot, sizeof slot);
    else
        value.number = base == QS_TORCH_BOOL ? (uint8_t)slot != 0 : (double)(int64_t)slot;
    return value;
}

static enum qs_outcome read_list(struct qs_torch_values *values, int index,
                                 struct qs_torch_slot list)
{
    const struct qs_torch_runtime *torch = qs_torch_runtime();
    size_t size;
    if (torch->torch_list_size((qs_torch_list)list.word, &size))
        return QS_BAD_SIGNATURE;
    struct qs_torch_slot *items = qs_torch_set_list(values, index, size);
    for (size_t i = 0; items && i < size; i++) {
        items[i].type = qs_torch_unwrapped(list.type);
        if (torch->torch_list_get_item((qs_torch_list)list.word, i, &items[i].word))
            return QS_BAD_SIGNATURE;
    }
    return items ? QS_CHECKED : QS_OVER_LIMIT;
}

/* A rule may be wrong about a slot's type. This tells a number from a mapped address, but not one
 * kind of object from another. */
static bool can_follow(uint64_t word)
{
    return word % sizeof(void *) == 0 && qs_is_mapped((const void *)word);
}

static enum qs_outcome read_slot(struct qs_torch_values *values, int index, bool type_is_claimed)
{
    struct qs_torch_slot at = values->slots[index];
    while (qs_torch_is_optional(at.type)) {
        if (!at.word)
            return QS_CHECKED;
        if (type_is_claimed && !can_follow(at.word))
            return QS_BAD_SIGNATURE;
        at = (struct qs_torch_slot){*(const uint64_t *)at.word, qs_torch_unwrapped(at.type)};
    }
    if (at.type.depth == 0 && at.type.base != QS_TORCH_TENSOR && at.type.base != QS_TORCH_STR) {
        values->values[index] = plain_value(at.type.base, at.word);
        return QS_CHECKED;
    }
    if (type_is_claimed && !can_follow(at.word))
        return QS_BAD_SIGNATURE;
    if (at.type.depth > 0)
        return read_list(values, index, at);
    if (at.type.base == QS_TORCH_STR)
        return read_string(values, index, (qs_torch_string)at.word);
    qs_torch_set_tensor(values, index, (qs_torch_tensor)at.word);
    return QS_CHECKED;
}

static enum qs_outcome read_declared_slot(struct qs_torch_values *values, int index)
{
    return read_slot(values, index, false);
}

static enum qs_outcome read_claimed_slot(struct qs_torch_values *values, int index)
{
    return read_slot(values, index, true);
}

static enum qs_outcome read_stack(const struct qs_torch_call *call,
                                  const struct qs_torch_type *types, int count,
                                  qs_torch_slot_reader *read, struct qs_torch_values *values)
{
    for (int i = 0; i < count; i++)
        values->slots[i] =
            (struct qs_torch_slot){((const uint64_t *)call->words[STACK])[i], types[i]};
    return qs_torch_read(values, count, read);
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

static enum qs_outcome read_as_claimed(const struct qs_torch_call *call,
                                       struct qs_torch_values *values)
{
    const struct qs_entry_point *entry_point = &call->target->entry_point;
    _Static_assert((int)QS_MAX_ARGUMENTS <= (int)QS_TORCH_MAX_VALUES, "a signature fits");
    for (int r = 0; r < entry_point->rule_count; r++) {
        const struct qs_rule *rule = entry_point->rules[r];
        for (int s = 0; s < rule->signature_count; s++) {
            const struct qs_signature *signature = &rule->signatures[s];
            if (signature->by_name_only ||
                (uint64_t)signature->count != call->words[ARGUMENT_COUNT])
                continue;
            struct qs_torch_type types[QS_MAX_ARGUMENTS];
            for (int i = 0; i < signature->count; i++)
                types[i] = claimed_type(&signature->parameters[i]);
            enum qs_outcome outcome =
                read_stack(call, types, signature->count, read_claimed_slot, values);
            if (outcome != QS_BAD_SIGNATURE)
                return outcome;
        }
    }
    return QS_BAD_SIGNATURE;
}

static enum qs_outcome read_arguments(struct qs_torch_call *call, struct qs_torch_values *values)
{
    const struct qs_torch_schema *schema = call->target->op->schema;
    if (!schema && !call->target->op->has_bad_schema)
        return read_as_claimed(call, values);
    if (!schema || (uint64_t)schema->argument_count != call->words[ARGUMENT_COUNT])
        return QS_BAD_SCHEMA;
    enum qs_outcome outcome =
        read_stack(call, schema->arguments, schema->argument_count, read_declared_slot, values);
    values->arguments.names = schema->names;
    return outcome;
}

static enum qs_outcome read_results(struct qs_torch_call *call, struct qs_torch_values *values)
{
    const struct qs_torch_schema *schema = call->target->op->schema;
    if (!schema)
        return QS_BAD_SIGNATURE;
    if ((uint64_t)schema->result_count != call->words[RESULT_COUNT])
        return QS_BAD_SCHEMA;
    return read_stack(call, schema->results, schema->result_count, read_declared_slot, values);
}

const struct qs_torch_convention qs_stable_convention = {.read_arguments = read_arguments,
                                                         .read_results = read_results};
