/* Decodes a boxed kernel's stack. The arguments are its last values, and the results replace them.
 * A slot's word is the address of its IValue, which for a tensor is also its handle. */
#include "shim/hooks/torch/classic/stack.h"

#include "shim/hooks/torch/classic/abi.h"
#include "shim/hooks/torch/classic/layout.h"

/* The parameters of a boxed kernel. */
enum { FUNCTOR, OPERATOR, KEYS, STACK };

static bool vector_fits(const struct qs_ivalues *vector)
{
    uintptr_t begin = (uintptr_t)vector->begin, end = (uintptr_t)vector->end;
    return begin <= end && end <= (uintptr_t)vector->capacity && (begin || !end) &&
           (end - begin) % sizeof *vector->begin == 0;
}

static enum qs_outcome read_list(struct qs_torch_values *values, int index,
                                 const struct qs_ivalues *list, struct qs_torch_type item)
{
    if (!vector_fits(list))
        return QS_BAD_ABI;
    size_t size = list->end - list->begin;
    struct qs_torch_slot *items = qs_torch_set_list(values, index, size);
    for (size_t i = 0; items && i < size; i++)
        items[i] = (struct qs_torch_slot){(uintptr_t)&list->begin[i], item};
    return items ? QS_CHECKED : QS_OVER_LIMIT;
}

/* A Scalar, or a SymInt that is not symbolic, is tagged as the number that it holds. */
static struct qs_value plain_value(const struct qs_ivalue *value, enum qs_torch_base base)
{
    if (value->tag == QS_TAG_INT)
        return qs_number((double)value->integer);
    if (value->tag == QS_TAG_DOUBLE)
        return qs_number(value->real);
    return base == QS_TORCH_BOOL ? qs_number(value->truth != 0)
                                 : (struct qs_value){.type = QS_VALUE_OTHER};
}

static enum qs_outcome read_slot(struct qs_torch_values *values, int index)
{
    const struct qs_ivalue *value = (const void *)values->slots[index].word;
    struct qs_torch_type type = values->slots[index].type;
    if (value->tag == QS_TAG_NONE)
        return QS_CHECKED;
    while (qs_torch_is_optional(type))
        type = qs_torch_unwrapped(type);
    if (type.depth == 0 && type.base == QS_TORCH_TENSOR) {
        if (value->tag != QS_TAG_TENSOR)
            return QS_BAD_ABI;
        qs_torch_set_tensor(values, index, (qs_torch_tensor)value);
        return QS_CHECKED;
    }
    if (type.depth == 0 && type.base != QS_TORCH_STR) {
        values->values[index] = plain_value(value, type.base);
        return QS_CHECKED;
    }
    if (value->tag <= QS_TAG_INT)
        return QS_BAD_ABI;
    const void *contents = value->object + QS_OBJECT_CONTENTS;
    if (type.depth > 0)
        return read_list(values, index, contents, qs_torch_unwrapped(type));
    const struct qs_cxx_string *string = contents;
    return qs_cxx_string_fits(string)
               ? qs_torch_set_string(values, index, string->data, string->size)
               : QS_BAD_ABI;
}

static enum qs_outcome read_stack(struct qs_torch_call *call, const struct qs_torch_type *types,
                                  int count, struct qs_torch_values *values)
{
    const struct qs_ivalues *stack = (const void *)call->words[STACK];
    enum qs_outcome outcome = QS_BAD_ABI;
    if (vector_fits(stack)) {
        if (stack->end - stack->begin < count)
            return QS_BAD_SCHEMA;
        for (int i = 0; i < count; i++)
            values->slots[i] =
                (struct qs_torch_slot){(uintptr_t)(stack->end - count + i), types[i]};
        outcome = qs_torch_read(values, count, read_slot);
    }
    if (outcome == QS_BAD_ABI)
        qs_dispatcher_refuse();
    return outcome;
}

static enum qs_outcome read_arguments(struct qs_torch_call *call, struct qs_torch_values *values)
{
    const struct qs_torch_schema *schema = call->target->op->schema;
    if (!schema)
        qs_dispatcher_expect_evidence();
    if (qs_dispatcher_is_refused())
        return QS_BAD_ABI;
    if (!schema)
        return QS_BAD_SCHEMA;
    enum qs_outcome outcome = read_stack(call, schema->arguments, schema->argument_count, values);
    values->arguments.names = schema->names;
    return outcome;
}

static enum qs_outcome read_results(struct qs_torch_call *call, struct qs_torch_values *values)
{
    const struct qs_torch_schema *schema = call->target->op->schema;
    return schema ? read_stack(call, schema->results, schema->result_count, values) : QS_BAD_SCHEMA;
}

const struct qs_torch_convention qs_classic_convention = {
    .read_arguments = read_arguments, .read_results = read_results, .counts_only_gaps = true};
