/* Decodes a call's slots with a hook's reader, and holds their tensors. */
#include "shim/hooks/torch/values.h"

#include <string.h>

#include "shim/hooks/torch/tensors.h"

void qs_torch_set_tensor(struct qs_torch_values *values, int index, qs_torch_tensor handle)
{
    values->tensors[index] = handle;
    (values->has_rule ? qs_torch_read_tensor : qs_torch_read_dtype)(handle, &values->values[index],
                                                                    &values->is_traced);
}

enum qs_outcome qs_torch_set_string(struct qs_torch_values *values, int index, const char *data,
                                    size_t size)
{
    if (size > sizeof values->text - values->text_size)
        return QS_OVER_LIMIT;
    data = memcpy(values->text + values->text_size, data, size);
    values->text_size += size;
    values->values[index] = (struct qs_value){QS_VALUE_STRING, .string = {data, size}};
    return QS_CHECKED;
}

struct qs_torch_slot *qs_torch_set_list(struct qs_torch_values *values, int index, size_t size)
{
    int first = values->count;
    if (size > (size_t)(QS_TORCH_MAX_VALUES - first))
        return NULL;
    values->values[index] =
        (struct qs_value){QS_VALUE_LIST, .list = {values->values + first, (int64_t)size}};
    values->count += (int)size;
    return values->slots + first;
}

static struct qs_value decode(const void *items, int64_t index)
{
    return ((const struct qs_value *)items)[index];
}

enum qs_outcome qs_torch_read(struct qs_torch_values *values, int count, qs_torch_slot_reader *read)
{
    values->arguments = (struct qs_arguments){values->values, count, decode, NULL};
    values->is_traced = false;
    values->count = count;
    values->held = 0;
    values->text_size = 0;
    enum qs_outcome outcome = QS_CHECKED;
    for (int i = 0; i < values->count && outcome == QS_CHECKED; i++) {
        values->values[i].type = QS_VALUE_NONE;
        values->tensors[i] = NULL;
        outcome = read(values, i);
    }
    return outcome;
}

static bool has_memory(const struct qs_value *value)
{
    return value->type == QS_VALUE_TENSOR && value->tensor.place != QS_ELSEWHERE;
}

void qs_torch_find_parameters(struct qs_torch_values *values)
{
    for (int i = 0; i < values->count; i++)
        if (has_memory(&values->values[i]))
            values->values[i].tensor.is_parameter = qs_torch_is_parameter(values->tensors[i]);
}

bool qs_torch_hold(struct qs_torch_values *values)
{
    for (; values->held < values->count; values->held++) {
        qs_torch_tensor *tensor = &values->tensors[values->held];
        if (*tensor && !qs_torch_hold_tensor(tensor))
            return false;
    }
    return true;
}

void qs_torch_release(struct qs_torch_values *values)
{
    while (values->held > 0) {
        qs_torch_tensor tensor = values->tensors[--values->held];
        if (tensor)
            qs_torch_release_tensor(tensor);
    }
}

bool qs_torch_kept_storage(struct qs_torch_values *values, bool may_fill_empty)
{
    for (int i = 0; i < values->held; i++) {
        struct qs_value *value = &values->values[i];
        if (!has_memory(value))
            continue;
        const void *data = value->tensor.data;
        if (!qs_torch_read_geometry(values->tensors[i], &value->tensor) ||
            (value->tensor.data != data && (data || !may_fill_empty)))
            return false;
    }
    return true;
}
