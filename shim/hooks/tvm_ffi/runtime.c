/* Finds the TVM-FFI runtime, at the first call that reaches the hook. */
#include "shim/hooks/tvm_ffi/runtime.h"

#include <string.h>

#include "base/message.h"
#include "base/runtime.h"
#include "shim/hooks/real_library.h"
#include "shim/init.h"

static struct qs_tvm_runtime runtime;

static void *global_function(void *scope, const char *name)
{
    int (*get_global)(const struct qs_tvm_sequence *, void **) =
        dlsym(scope, "TVMFFIFunctionGetGlobal");
    void *function = NULL;
    if (get_global)
        get_global(&(struct qs_tvm_sequence){name, strlen(name)}, &function);
    return function;
}

static void resolve(void)
{
    void *scope = qs_library_scope("libtvm_ffi.so");
    runtime.call = qs_next_function(scope, "TVMFFIFunctionCall");
    if (!qs_process_enabled())
        return;

    void (*get_version)(struct qs_tvm_version *) = dlsym(scope, "TVMFFIGetVersion");
    struct qs_tvm_version version = {0, 0, 0};
    if (get_version)
        get_version(&version);
    if (version.major == QS_TVM_MAJOR && version.minor == QS_TVM_MINOR) {
        runtime.retain = dlsym(scope, "TVMFFIObjectIncRef");
        runtime.release = dlsym(scope, "TVMFFIObjectDecRef");
        runtime.stream = dlsym(scope, "TVMFFIEnvGetStream");
        runtime.load_module = global_function(scope, "ffi.ModuleLoadFromFile");
        runtime.get_function = global_function(scope, "ffi.ModuleGetFunction");
        runtime.module_kind = global_function(scope, "ffi.ModuleGetKind");
    }
    runtime.is_supported = runtime.retain && runtime.release && runtime.stream &&
                           runtime.load_module && runtime.get_function && runtime.module_kind;
    if (!runtime.is_supported)
        qs_say("TVM-FFI %u.%u.%u is not supported (%d.%d.x is): none of its calls is checked.",
               version.major, version.minor, version.patch, QS_TVM_MAJOR, QS_TVM_MINOR);
}

const struct qs_tvm_runtime *qs_tvm_runtime(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, resolve);
    return &runtime;
}
