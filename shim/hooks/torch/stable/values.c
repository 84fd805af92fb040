/* Decodes the slots of a stable-ABI stack. PyTorch logs an error for each getter that fails, so a
 * tensor is asked only what it can answer. */
#include "shim/hooks/torch/stable/values.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "shim/hooks/torch/stable/runtime.h"

static void set_dtype(struct qs_tensor *tensor, int32_t code)
{
    static const struct {
        int32_t code, dtype;
    } dtypes[] = {
#define QS_TORCH_DTYPE(name, code, bytes, python_name, dtype) {code, dtype},
#include "shim/hooks/torch/dtypes.def"
    };
    tensor->dtype = QS_NO_DTYPE;
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (dtypes[i].code == code)
            qs_tensor_set_dtype(tensor, dtypes[i].dtype);
}

static bool read_geometry(qs_torch_tensor handle, struct qs_tensor *tensor)
{
    const struct qs_torch_runtime *torch = qs_torch_runtime();
    int32_t dtype;
    int64_t rank, *shape, *stride;
    if (torch->aoti_torch_get_dtype(handle, &dtype) || torch->aoti_torch_get_dim(handle, &rank) ||
        torch->aoti_torch_get_sizes(handle, &shape) ||
        torch->aoti_torch_get_strides(handle, &stride) ||
        torch->aoti_torch_get_device_index(handle, &tensor->device) ||
        torch->torch_get_const_data_ptr(handle, &tensor->data))
        return false;
    set_dtype(tensor, dtype);
    tensor->rank = (int)rank;
    tensor->shape = shape;
    tensor->stride = stride;
    return true;
}

static struct qs_value tensor_value(struct qs_torch_values *values, qs_torch_tensor handle)
{
    const struct qs_torch_runtime *torch = qs_torch_runtime();
    bool defined = false;
    if (torch->aoti_torch_is_defined(handle, &defined) || !defined)
        return (struct qs_value){.type = QS_VALUE_NONE};

    int32_t device = -1, layout = -1;
    torch->aoti_torch_get_device_type(handle, &device);
    torch->aoti_torch_get_layout(handle, &layout);
    values->has_meta_tensor |= device == QS_TORCH_META;
    struct qs_tensor tensor = {.place = QS_ELSEWHERE, .dtype = QS_NO_DTYPE};
    if ((device == QS_TORCH_CPU || device == QS_TORCH_CUDA) && layout == QS_TORCH_STRIDED &&
        read_geometry(handle, &tensor))
        tensor.place = device == QS_TORCH_CPU ? QS_ON_HOST : QS_ON_GPU;
    return (struct qs_value){QS_VALUE_TENSOR, .tensor = tensor};
}

static enum qs_outcome read_string(struct qs_torch_values *values, qs_torch_string handle,
                                   struct qs_value *value)
{
    const char *data;
    size_t size;
    if (qs_torch_runtime()->torch_string_c_str(handle, &data) ||
        qs_torch_runtime()->torch_string_length(handle, &size))
        return QS_BAD_SIGNATURE;
    if (size > sizeof values->text - values->text_size)
        return QS_OVER_LIMIT;
    data = memcpy(values->text + values->text_size, data, size);
    values->text_size += size;
    *value = (struct qs_value){QS_VALUE_STRING, .string = {data, size}};
    return QS_CHECKED;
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

/* Whether a slot is safe to dereference, given that a rule may be wrong about its type. The test
 * tells a number from a mapped address, but not one kind of object from another. */
static bool can_follow(const struct qs_torch_values *values, uint64_t slot)
{
    if (!values->types_are_claimed)
        return true;
    unsigned char resident;
    uint64_t page = slot - slot % (uint64_t)getpagesize();
    return slot % sizeof(void *) == 0 && mincore((void *)page, 1, &resident) == 0;
}

static struct qs_torch_type unwrapped(struct qs_torch_type type)
{
    return (struct qs_torch_type){type.base, (uint8_t)(type.depth - 1), type.lists >> 1};
}

/* A slot that is yet to be decoded. There is one for each value. */
struct pending {
    uint64_t slot;
    struct qs_torch_type type;
};

static enum qs_outcome read_list(struct qs_torch_values *values, struct pending list,
                                 struct pending *queue, struct qs_value *value)
{
    const struct qs_torch_runtime *torch = qs_torch_runtime();
    size_t size;
    if (torch->torch_list_size((qs_torch_list)list.slot, &size))
        return QS_BAD_SIGNATURE;
    if (size > (size_t)(QS_TORCH_MAX_VALUES - values->count))
        return QS_OVER_LIMIT;
    *value =
        (struct qs_value){QS_VALUE_LIST, .list = {values->values + values->count, (int64_t)size}};
    for (size_t i = 0; i < size; i++) {
        struct pending *item = &queue[values->count++];
        item->type = unwrapped(list.type);
        if (torch->torch_list_get_item((qs_torch_list)list.slot, i, &item->slot))
            return QS_BAD_SIGNATURE;
    }
    return QS_CHECKED;
}

static enum qs_outcome read_value(struct qs_torch_values *values, struct pending *queue, int index)
{
    struct pending at = queue[index];
    struct qs_value *value = &values->values[index];
    *value = (struct qs_value){.type = QS_VALUE_NONE};
    values->tensors[index] = NULL;
    while (at.type.depth > 0 && !(at.type.lists & 1)) {
        if (!at.slot)
            return QS_CHECKED;
        if (!can_follow(values, at.slot))
            return QS_BAD_SIGNATURE;
        at = (struct pending){*(const uint64_t *)at.slot, unwrapped(at.type)};
    }
    if (at.type.depth == 0 && at.type.base != QS_TORCH_TENSOR && at.type.base != QS_TORCH_STR) {
        *value = plain_value(at.type.base, at.slot);
        return QS_CHECKED;
    }
    if (!can_follow(values, at.slot))
        return QS_BAD_SIGNATURE;
    if (at.type.depth > 0)
        return read_list(values, at, queue, value);
    if (at.type.base == QS_TORCH_STR)
        return read_string(values, (qs_torch_string)at.slot, value);
    values->tensors[index] = (qs_torch_tensor)at.slot;
    *value = tensor_value(values, values->tensors[index]);
    return QS_CHECKED;
}

static struct qs_value decode(const void *items, int64_t index)
{
    return ((const struct qs_value *)items)[index];
}

enum qs_outcome qs_torch_read(struct qs_torch_values *values, const uint64_t *stack,
                              const struct qs_torch_type *types, int count, bool types_are_claimed)
{
    values->slots = (struct qs_arguments){values->values, count, decode, NULL};
    values->types_are_claimed = types_are_claimed;
    values->has_meta_tensor = false;
    values->count = count;
    values->held = 0;
    values->text_size = 0;
    struct pending queue[QS_TORCH_MAX_VALUES];
    for (int i = 0; i < count; i++)
        queue[i] = (struct pending){stack[i], types[i]};
    enum qs_outcome outcome = QS_CHECKED;
    for (int i = 0; i < values->count && outcome == QS_CHECKED; i++)
        outcome = read_value(values, queue, i);
    return outcome;
}

bool qs_torch_hold(struct qs_torch_values *values)
{
    for (; values->held < values->count; values->held++) {
        qs_torch_tensor *tensor = &values->tensors[values->held];
        if (*tensor && qs_torch_runtime()->aoti_torch_new_tensor_handle(*tensor, tensor))
            return false;
    }
    return true;
}

void qs_torch_release(struct qs_torch_values *values)
{
    while (values->held > 0) {
        qs_torch_tensor tensor = values->tensors[--values->held];
        if (tensor)
            qs_torch_runtime()->aoti_torch_delete_tensor_object(tensor);
    }
}

bool qs_torch_kept_storage(struct qs_torch_values *values)
{
    for (int i = 0; i < values->held; i++) {
        struct qs_value *value = &values->values[i];
        if (value->type != QS_VALUE_TENSOR || value->tensor.place == QS_ELSEWHERE)
            continue;
        const void *data = value->tensor.data;
        if (!read_geometry(values->tensors[i], &value->tensor) || value->tensor.data != data)
            return false;
    }
    return true;
}
