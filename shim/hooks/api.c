/* The shim's side of quantsan.h: a hook that the program calls itself. */
#include "check.h"
#include "hooks/api_names.h"
#include "process.h"
#include "quantsan.h"
#include "rules/bind.h"
#include "rules/views.h"
#include "state/arming.h"
#include "state/regions.h"

enum { MAX_ARGUMENTS = 128 };

static struct qs_tensor tensor_of(const struct quantsan_tensor *tensor)
{
    static const struct qs_tensor dtypes[] = {
        {.dtype = QS_DTYPE_UNKNOWN},
        [QUANTSAN_E4M3] = {.format = QS_E4M3, .element_bytes = 1},
        [QUANTSAN_E5M2] = {.format = QS_E5M2, .element_bytes = 1},
        [QUANTSAN_E8M0] = {.format = QS_E8M0, .element_bytes = 1},
        [QUANTSAN_FP16] = {.format = QS_FP16, .element_bytes = 2},
        [QUANTSAN_BF16] = {.format = QS_BF16, .element_bytes = 2},
        [QUANTSAN_FP32] = {.format = QS_FP32, .element_bytes = 4},
        [QUANTSAN_UINT8] = {.dtype = QS_DTYPE_INTEGER, .element_bytes = 1},
        [QUANTSAN_INT32] = {.dtype = QS_DTYPE_INTEGER, .element_bytes = 4},
        [QUANTSAN_INT64] = {.dtype = QS_DTYPE_INTEGER, .element_bytes = 8}};
    struct qs_tensor plain =
        dtypes[(size_t)tensor->dtype < sizeof dtypes / sizeof *dtypes ? tensor->dtype : 0];
    plain.data = tensor->data;
    plain.device = tensor->device;
    plain.place = tensor->device >= 0               ? QS_ON_GPU
                  : tensor->device == QUANTSAN_HOST ? QS_ON_HOST
                                                    : QS_ELSEWHERE;
    plain.rank = tensor->rank;
    plain.shape = tensor->shape;
    plain.stride = tensor->strides;
    return plain;
}

static bool has_shape(const struct quantsan_tensor *tensor)
{
    return tensor->rank == 0 || (tensor->rank > 0 && tensor->shape);
}

static struct qs_value decode(const void *items, int64_t index)
{
    const struct quantsan_argument *argument = (const struct quantsan_argument *)items + index;
    if (!argument->tensor)
        return (struct qs_value){QS_VALUE_NUMBER, .number = argument->number};
    if (!has_shape(argument->tensor))
        return (struct qs_value){.type = QS_VALUE_OTHER};
    return (struct qs_value){argument->tensor->data ? QS_VALUE_TENSOR : QS_VALUE_NONE,
                             .tensor = tensor_of(argument->tensor)};
}

static enum qs_outcome describe_tensor(const char *name, enum quantsan_role role,
                                       const struct quantsan_tensor *given, struct qs_call *call)
{
    static const enum qs_role roles[] = {QS_INPUT, QS_INPUT_SCALE, QS_WEIGHT, QS_WEIGHT_SCALE};
    if (!given || !has_shape(given) || (size_t)role >= sizeof roles / sizeof *roles)
        return QS_BAD_SIGNATURE;
    struct qs_tensor tensor = tensor_of(given);
    if (tensor.place == QS_ELSEWHERE)
        return QS_BAD_DEVICE;
    for (int axis = 0; axis < tensor.rank; axis++)
        if (tensor.shape[axis] <= 0)
            return QS_NOTHING_TO_SCAN;
    call->on_gpu = tensor.place == QS_ON_GPU;
    call->device = tensor.device;
    call->count = 1;
    call->operands[0] = (struct qs_call_operand){.name = name, .role = roles[role]};
    return qs_view_as_passed(&tensor, &(struct qs_clause){.format = QS_OWN_FORMAT}, NULL,
                             &call->operands[0].view);
}

static void check(const char *name, enum quantsan_role role, const struct quantsan_tensor *tensor,
                  void *stream)
{
    if (!qs_should_check())
        return;
    const struct qs_api_name *known = qs_api_tensor_named(name);
    struct qs_call call = {.op = known->op, .stream = stream};
    enum qs_outcome outcome =
        known->name ? describe_tensor(known->name, role, tensor, &call) : QS_OVER_LIMIT;
    if (outcome != QS_CHECKED) {
        qs_unchecked(call.op, outcome);
        return;
    }
    struct qs_ticket ticket;
    qs_before(&call, &ticket);
    qs_after(&ticket, true);
}

/* False for an op that is run with no check. */
static bool describe_op(const char *name, const struct quantsan_argument *arguments, int count,
                        struct qs_call *call)
{
    const struct qs_api_name *known = qs_api_op_named(name);
    const char *names[MAX_ARGUMENTS];
    enum qs_outcome outcome = QS_OVER_LIMIT;
    call->op = known->op;
    if (known->name && count >= 0 && count <= MAX_ARGUMENTS) {
        for (int i = 0; i < count; i++)
            names[i] = arguments[i].name ? arguments[i].name : "";
        outcome = qs_bind(&known->entry_point,
                          &(struct qs_arguments){arguments, count, decode, names}, call);
    }
    if (outcome != QS_CHECKED && call->op)
        qs_unchecked(call->op, outcome);
    return outcome == QS_CHECKED;
}

static int op(const char *name, const struct quantsan_argument *arguments, int count, void *stream,
              int (*run)(void *), void *context)
{
    struct qs_call call;
    if (!qs_should_check() || !describe_op(name, arguments, count, &call))
        return run(context);
    call.stream = stream;
    struct qs_ticket ticket;
    qs_before(&call, &ticket);
    int status = run(context);
    qs_after(&ticket, status == 0);
    return status;
}

static int enabled(void)
{
    return qs_process_enabled();
}

QS_EXPORT const struct quantsan_api quantsan_api_1 = {
    enabled, check, op, qs_region_enter, qs_region_leave, qs_arm, qs_disarm};
