/* The TVMFFIFunctionCall hook. Every call from Python into a TVM-FFI module passes through it. */
#include <errno.h>

#include "check.h"
#include "hooks/tvm_ffi_names.h"
#include "hooks/tvm_ffi_runtime.h"
#include "hooks/tvm_ffi_values.h"
#include "process.h"
#include "rules/bind.h"

QS_EXPORT qs_tvm_call TVMFFIFunctionCall;

/* False for a call that is forwarded with no check. */
static bool describe(const struct qs_entry_point *entry_point, const struct qs_arguments *arguments,
                     struct qs_call *call)
{
    enum qs_outcome outcome = qs_bind(entry_point, arguments, call);
    if (!call->op)
        return false;
    if (outcome != QS_CHECKED) {
        qs_unchecked(call->op, outcome);
        return false;
    }
    call->stream = call->on_gpu ? qs_tvm_runtime()->stream(QS_DL_CUDA, call->device) : NULL;
    return true;
}

static struct qs_op *unnamed_op;

static void add_unnamed_op(void)
{
    unnamed_op = qs_op_named("unnamed TVM-FFI function", QS_OP_OTHER);
}

/* A CuTe DSL kernel comes from no module. Neither do the runtime's own functions, but those that
 * take a tensor put it in a container, which they return or are given first. */
static int call_unnamed(void *function, struct qs_tvm_any *arguments, int32_t count,
                        struct qs_tvm_any *result)
{
    bool may_be_kernel = qs_tvm_has_low_precision(arguments, count) &&
                         arguments[0].type != QS_TVM_LIST && arguments[0].type != QS_TVM_DICT;
    int status = qs_tvm_runtime()->call(function, arguments, count, result);
    if (may_be_kernel && status == 0 && result->type < QS_TVM_FIRST_OBJECT) {
        static pthread_once_t once = PTHREAD_ONCE_INIT;
        pthread_once(&once, add_unnamed_op);
        qs_unchecked(unnamed_op, QS_NO_RULE);
    }
    return status;
}

static int call_checked(void *function, struct qs_tvm_any *arguments, int32_t count,
                        struct qs_tvm_any *result)
{
    const struct qs_entry_point *entry_point = qs_tvm_entry_point(function);
    if (!entry_point)
        return call_unnamed(function, arguments, count, result);
    qs_tvm_call *forward = qs_tvm_runtime()->call;
    struct qs_call call;
    if (!describe(entry_point, &(struct qs_arguments){arguments, count, qs_tvm_decode, NULL},
                  &call))
        return forward(function, arguments, count, result);
    struct qs_ticket ticket;
    qs_before(&call, &ticket);
    int status = forward(function, arguments, count, result);
    qs_after(&ticket, status == 0);
    return status;
}

static int call_watched(void *function, struct qs_tvm_any *arguments, int32_t count,
                        struct qs_tvm_any *result)
{
    const struct qs_tvm_runtime *runtime = qs_tvm_runtime();
    if (function == runtime->load_module)
        qs_tvm_release_unused();
    int status = runtime->call(function, arguments, count, result);
    if (status != 0)
        return status;
    int host_errno = errno;
    if (count >= 1 && result->type == QS_TVM_MODULE)
        qs_tvm_name_module(result->pointer, qs_tvm_string(&arguments[0]));
    if (count >= 2 && result->type == QS_TVM_FUNCTION && arguments[0].type == QS_TVM_MODULE)
        qs_tvm_name_function(result->pointer, arguments[0].pointer, qs_tvm_string(&arguments[1]));
    errno = host_errno;
    return status;
}

int TVMFFIFunctionCall(void *function, struct qs_tvm_any *arguments, int32_t count,
                       struct qs_tvm_any *result)
{
    const struct qs_tvm_runtime *runtime = qs_tvm_runtime();
    if (!runtime->call)
        return -1;
    if (runtime->understood) {
        if (function == runtime->load_module || function == runtime->get_function)
            return call_watched(function, arguments, count, result);
        if (qs_should_check())
            return call_checked(function, arguments, count, result);
    }
    return runtime->call(function, arguments, count, result);
}
