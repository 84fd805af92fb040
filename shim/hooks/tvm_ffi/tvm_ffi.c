/* The TVMFFIFunctionCall hook. Every call from Python into a TVM-FFI module passes through it. */
#include <errno.h>

#include "base/runtime.h"
#include "shim/hooks/tvm_ffi/names.h"
#include "shim/hooks/tvm_ffi/runtime.h"
#include "shim/hooks/tvm_ffi/values.h"
#include "shim/init.h"
#include "shim/intercept.h"
#include "shim/rules/bind.h"
#include "shim/stack.h"

QS_EXPORT qs_tvm_call TVMFFIFunctionCall;

struct hooked_call {
    void *function;
    struct qs_tvm_any *arguments;
    int32_t count;
    struct qs_tvm_any *result;
    int status;
};

static struct qs_entry_point unnamed;

static void add_unnamed_op(void)
{
    unnamed.unruled = qs_op_named("unnamed TVM-FFI function", QS_OP_OTHER);
    unnamed.unruled->work = QS_WORK_UNKNOWN;
    unnamed.unruled->is_low_precision = true;
}

/* A CuTe DSL kernel comes from no module. Neither do the runtime's own functions, but those that
 * take a tensor put it in a container, which they return or are given first. */
static const struct qs_entry_point *as_unnamed_kernel(const struct hooked_call *hooked)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!qs_tvm_has_low_precision(hooked->arguments, hooked->count) ||
        hooked->arguments[0].type == QS_TVM_LIST || hooked->arguments[0].type == QS_TVM_DICT ||
        hooked->status != 0 || hooked->result->type >= QS_TVM_FIRST_OBJECT)
        return NULL;
    pthread_once(&once, add_unnamed_op);
    return &unnamed;
}

static void forward(struct hooked_call *hooked)
{
    hooked->status =
        qs_tvm_runtime()->call(hooked->function, hooked->arguments, hooked->count, hooked->result);
}

static void check_call(void *context)
{
    struct hooked_call *hooked = context;
    const struct qs_entry_point *entry_point = qs_tvm_entry_point(hooked->function);
    bool is_named = entry_point != NULL;
    if (!is_named) {
        forward(hooked);
        entry_point = as_unnamed_kernel(hooked);
    }
    if (!entry_point)
        return;
    struct qs_call call;
    enum qs_outcome outcome = qs_bind(
        entry_point, &(struct qs_arguments){hooked->arguments, hooked->count, qs_tvm_decode, NULL},
        &call);
    call.stream = call.op && call.on_gpu ? qs_tvm_runtime()->stream(QS_DL_CUDA, call.device) : NULL;
    struct qs_pending_call pending;
    qs_before(&call, outcome, &pending);
    if (is_named)
        forward(hooked);
    qs_after(&pending, hooked->status == 0);
}

static int call_checked(void *function, struct qs_tvm_any *arguments, int32_t count,
                        struct qs_tvm_any *result)
{
    struct hooked_call hooked = {function, arguments, count, result, 0};
    qs_with_stack(check_call, &hooked);
    return hooked.status;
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
