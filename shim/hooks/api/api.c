/* The shim's side of quantsan.h: a hook that the program calls itself. */
#include "core/arming.h"
#include "core/sites/regions.h"
#include "include/quantsan.h"
#include "shim/hooks/api/names.h"
#include "shim/init.h"
#include "shim/intercept.h"
#include "shim/rules/bind.h"
#include "shim/rules/views.h"
#include "shim/stack.h"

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

struct tensor_check {
    const char *name;
    enum quantsan_role role;
    const struct quantsan_tensor *tensor;
    void *stream;
};

static void check_tensor(void *context)
{
    const struct tensor_check *given = context;
    const struct qs_api_name *known = qs_api_tensor_named(given->name);
    struct qs_call call = {.op = known->op, .stream = given->stream};
    struct qs_pending_call pending;
    qs_before(&call,
              known->name ? describe_tensor(known->name, given->role, given->tensor, &call)
                          : QS_OVER_LIMIT,
              &pending);
    qs_after(&pending, true);
}

static void check(const char *name, enum quantsan_role role, const struct quantsan_tensor *tensor,
                  void *stream)
{
    if (qs_should_check())
        qs_with_stack(check_tensor, &(struct tensor_check){name, role, tensor, stream});
}

struct declared_op {
    const char *name;
    const struct quantsan_argument *arguments;
    int count;
    void *stream;
    int (*run)(void *);
    void *context;
    int status;
};

static enum qs_outcome describe_op(const struct declared_op *given, struct qs_call *call)
{
    const struct qs_api_name *known = qs_api_op_named(given->name);
    const char *names[MAX_ARGUMENTS];
    call->op = known->op;
    call->stream = given->stream;
    if (!known->name || given->count < 0 || given->count > MAX_ARGUMENTS) {
        qs_survey(NULL, call);
        return QS_OVER_LIMIT;
    }
    for (int i = 0; i < given->count; i++)
        names[i] = given->arguments[i].name ? given->arguments[i].name : "";
    return qs_bind(&known->entry_point,
                   &(struct qs_arguments){given->arguments, given->count, decode, names}, call);
}

static void check_op(void *context)
{
    struct declared_op *given = context;
    struct qs_call call;
    struct qs_pending_call pending;
    qs_before(&call, describe_op(given, &call), &pending);
    given->status = given->run(given->context);
    qs_after(&pending, given->status == 0);
}

static int op(const char *name, const struct quantsan_argument *arguments, int count, void *stream,
              int (*run)(void *), void *context)
{
    if (!qs_should_check())
        return run(context);
    struct declared_op given = {name, arguments, count, stream, run, context, 0};
    qs_with_stack(check_op, &given);
    return given.status;
}

static int enabled(void)
{
    return qs_process_enabled();
}

QS_EXPORT const struct quantsan_api quantsan_api_1 = {
    enabled, check, op, qs_region_enter, qs_region_leave, qs_arm, qs_disarm};
