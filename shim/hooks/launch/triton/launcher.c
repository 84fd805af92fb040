/* Triton's launcher gives up the GIL for the launch, and no hook may wait for it. But it starts,
 * with the GIL, by asking the driver for the current context, and its arguments are noted then.
 *
 * Triton links these two functions. A caller that looks them up gets the driver's own. */
#include "shim/hooks/launch/triton/launcher.h"

#include <errno.h>

#include "base/handle_map.h"
#include "base/runtime.h"
#include "shim/hooks/launch/triton/call.h"
#include "shim/init.h"
#include "shim/intercept.h"

struct qs_routes qs_get_function_routes = {.name = "cuModuleGetFunction"};
struct qs_routes qs_get_context_routes = {.name = "cuCtxGetCurrent"};

/* The entry point of each function that has a rule which reads the call. */
static struct qs_handle_map every_run_scales;
static _Atomic bool is_watching;

struct note {
    CUfunction function; /* null once it is taken */
    int count;
    struct qs_launch_values values;
};

static pthread_key_t notes;

static void start_watching(void)
{
    is_watching = pthread_key_create(&notes, free) == 0;
}

/* What this replaces is not freed: another thread may be using it. */
static void watch(CUfunction function, const char *name)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    struct qs_entry_point all = qs_rules_find(QS_KERNEL, "kernel", name);
    struct qs_entry_point readers = qs_rules_that_read_the_call(&all);
    struct qs_entry_point *kept = readers.rule_count ? malloc(sizeof *kept) : NULL;
    if (kept) {
        *kept = readers;
        pthread_once(&once, start_watching);
    }
    if (kept || qs_handle_get(&every_run_scales, function))
        qs_handle_set(&every_run_scales, function, kept);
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

static struct note *own_note(void)
{
    struct note *note = pthread_getspecific(notes);
    if (!note && (note = malloc(sizeof *note)) && pthread_setspecific(notes, note) != 0) {
        free(note);
        return NULL;
    }
    return note;
}

static void note_call(void)
{
    struct note *note = pthread_getspecific(notes);
    struct qs_triton_call call;
    if (note)
        note->function = NULL;
    if (!qs_triton_call_open(&call))
        return;
    const struct qs_entry_point *entry_point = qs_handle_get(&every_run_scales, call.function);
    if (entry_point && (note = own_note())) {
        note->count = qs_triton_call_read(&call, entry_point, &note->values);
        note->function = call.function;
    }
    qs_triton_call_close(&call);
}

QS_EXPORT CUresult cuCtxGetCurrent(CUcontext *context)
{
    if (is_watching && qs_should_check() && qs_python_holds_gil()) {
        int host_errno = errno;
        note_call();
        errno = host_errno;
    }
    __typeof__(cuCtxGetCurrent) *real = qs_routes_linked(&qs_get_context_routes);
    return real ? real(context) : CUDA_ERROR_NOT_INITIALIZED;
}

int qs_triton_launcher_take(CUfunction function, struct qs_launch_values *values)
{
    struct note *note = is_watching ? pthread_getspecific(notes) : NULL;
    if (!note || note->function != function)
        return -1;
    note->function = NULL;
    *values = note->values;
    return note->count;
}
