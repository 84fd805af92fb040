/* Decodes TVM-FFI arguments in place: nothing is copied or referenced. */
#include "shim/hooks/tvm_ffi/values.h"

static const struct {
    uint8_t code, bits, lanes;
    enum qs_format format;
} dtypes[] = {
    {QS_DL_E4M3, 8, 1, QS_E4M3},    {QS_DL_E5M2, 8, 1, QS_E5M2},   {QS_DL_E8M0, 8, 1, QS_E8M0},
    {QS_DL_BFLOAT, 16, 1, QS_BF16}, {QS_DL_FLOAT, 16, 1, QS_FP16}, {QS_DL_FLOAT, 32, 1, QS_FP32},
    {QS_DL_E2M1, 4, 2, QS_E2M1},
};

static const void *contents(const struct qs_tvm_any *any)
{
    return (const struct qs_tvm_object *)any->pointer + 1;
}

static struct qs_value tensor_value(const struct qs_dl_tensor *from)
{
    struct qs_tensor tensor = {.data = from->data ? from->data + from->byte_offset : NULL,
                               .place = QS_ELSEWHERE,
                               .device = from->device_id,
                               .dtype = QS_NO_DTYPE,
                               .element_bytes = from->bits * from->lanes / 8,
                               .rank = from->rank,
                               .shape = from->shape,
                               .stride = from->strides};
    if (from->device_type == QS_DL_CPU || from->device_type == QS_DL_CUDA)
        tensor.place = from->device_type == QS_DL_CPU ? QS_ON_HOST : QS_ON_GPU;
    if ((from->code == QS_DL_INT || from->code == QS_DL_UINT) && from->bits % 8 == 0 &&
        tensor.element_bytes)
        tensor.dtype = QS_INT8 + __builtin_ffs(tensor.element_bytes) - 1;
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (dtypes[i].code == from->code && dtypes[i].bits == from->bits &&
            dtypes[i].lanes == from->lanes)
            tensor.dtype = dtypes[i].format;
    return (struct qs_value){QS_VALUE_TENSOR, .tensor = tensor};
}

struct qs_value qs_tvm_decode(const void *items, int64_t index)
{
    const struct qs_tvm_any *any = (const struct qs_tvm_any *)items + index;
    switch (any->type) {
    case QS_TVM_NONE:
        return (struct qs_value){.type = QS_VALUE_NONE};
    case QS_TVM_INT:
    case QS_TVM_BOOL:
        return (struct qs_value){QS_VALUE_NUMBER, .number = (double)any->integer,
                                 .is_integer = true};
    case QS_TVM_FLOAT:
        return qs_number(any->real);
    case QS_TVM_DLTENSOR:
        return tensor_value(any->pointer);
    case QS_TVM_TENSOR:
        return tensor_value(contents(any));
    case QS_TVM_C_STRING:
    case QS_TVM_INLINE_STRING:
    case QS_TVM_STRING: {
        struct qs_tvm_sequence text = qs_tvm_string(any);
        return (struct qs_value){QS_VALUE_STRING, .string = {text.data, text.size}};
    }
    case QS_TVM_ARRAY:
    case QS_TVM_LIST: {
        const struct qs_tvm_sequence *list = contents(any);
        return (struct qs_value){QS_VALUE_LIST, .list = {list->data, (int64_t)list->size}};
    }
    default:
        return (struct qs_value){.type = QS_VALUE_OTHER};
    }
}

bool qs_tvm_has_low_precision(const struct qs_tvm_any *arguments, int32_t count)
{
    for (int32_t i = 0; i < count; i++) {
        if (arguments[i].type != QS_TVM_TENSOR && arguments[i].type != QS_TVM_DLTENSOR)
            continue;
        const struct qs_dl_tensor *tensor =
            arguments[i].type == QS_TVM_TENSOR ? contents(&arguments[i]) : arguments[i].pointer;
        if (tensor->code >= QS_DL_FIRST_FP8 && tensor->code <= QS_DL_E2M1)
            return true;
    }
    return false;
}

struct qs_tvm_sequence qs_tvm_string(const struct qs_tvm_any *any)
{
    switch (any->type) {
    case QS_TVM_C_STRING:
        return (struct qs_tvm_sequence){any->pointer, strlen(any->pointer)};
    case QS_TVM_INLINE_STRING:
        return (struct qs_tvm_sequence){any->text, any->inline_length};
    case QS_TVM_STRING:
        return *(const struct qs_tvm_sequence *)contents(any);
    default:
        return (struct qs_tvm_sequence){"", 0};
    }
}
