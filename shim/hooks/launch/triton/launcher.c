/* Saves a Triton call's Python arguments for the launch hook. Triton's launcher releases the GIL
 * for the launch, and no hook may wait for it. But the launcher first calls cuCtxGetCurrent with
 * the GIL held, so the arguments are read there.
 *
 * Triton links both functions that are hooked here. A caller that looks them up gets no wrapper. */
#include "shim/hooks/launch/triton/launcher.h"

#include <errno.h>

#include "base/runtime.h"
#include "shim/hooks/launch/triton/call.h"
#include "shim/init.h"
#include "shim/intercept.h"
#include "shim/python/api.h"

struct qs_routes qs_get_function_routes = {.name = "cuModuleGetFunction"};
struct qs_routes qs_get_context_routes = {.name = "cuCtxGetCurrent"};

/* The entry point of each function that has a rule which reads the call. */
static struct qs_handle_map watched;
static _Atomic bool is_watching;

struct saved_arguments {
    CUfunction function; /* null once it is taken */
    struct qs_launch_values values;
};

static pthread_key_t saved_key;

static void start_watching(void)
{
    is_watching = pthread_key_create(&saved_key, free) == 0;
}

/* A replaced entry point is not freed, because another thread may be using it. */
static void watch(CUfunction function, const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct qs_entry_point all = qs_register_entry_point(QS_KERNEL, "kernel", name);
    struct qs_entry_point readers = qs_rules_that_read_the_call(&all);
    struct qs_entry_point *kept = readers.rule_count ? malloc(sizeof *kept) : NULL;
    if (kept) {
        *kept = readers;
        pthread_once(&once, start_watching);
    }
    if (kept || qs_handle_get(&watched, function))
        qs_handle_set(&watched, function, kept);
}

QS_EXPORT CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    __typeof__(cuModuleGetFunction) *real = qs_routes_linked(&qs_get_function_routes);
    CUresult result = real ? real(function, module, name) : CUDA_ERROR_NOT_INITIALIZED;
    int host_errno = errno;
    if (result == CUDA_SUCCESS && qs_process_enabled())
        watch(*function, name);
    errno = host_errno;
    return result;
}

static struct saved_arguments *thread_saved_arguments(void)
{
    struct saved_arguments *saved = pthread_getspecific(saved_key);
    if (!saved && (saved = malloc(sizeof *saved)) && pthread_setspecific(saved_key, saved) != 0) {
        free(saved);
        return NULL;
    }
    return saved;
}

QS_EXPORT CUresult cuCtxGetCurrent(CUcontext *context)
{
    if (is_watching && qs_should_check() && qs_python_holds_gil()) {
        int host_errno = errno;
        struct saved_arguments *saved = thread_saved_arguments();
        if (saved)
            saved->function = qs_triton_call_read(&watched, &saved->values);
        errno = host_errno;
    }
    __typeof__(cuCtxGetCurrent) *real = qs_routes_linked(&qs_get_context_routes);
    return real ? real(context) : CUDA_ERROR_NOT_INITIALIZED;
}

int qs_triton_launcher_take(CUfunction function, struct qs_launch_values *values)
{
    struct saved_arguments *saved = is_watching ? pthread_getspecific(saved_key) : NULL;
    if (!saved || saved->function != function)
        return -1;
    saved->function = NULL;
    int count = saved->values.arguments.count;
    memcpy(values->names, saved->values.names, count * sizeof *values->names);
    memcpy(values->values, saved->values.values, count * sizeof *values->values);
    memcpy(values->geometries, saved->values.geometries, sizeof values->geometries);
    return count;
}
