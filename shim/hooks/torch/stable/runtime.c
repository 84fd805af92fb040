/* Finds PyTorch's functions, at the first registration that reaches the hook. */
#include "shim/hooks/torch/stable/runtime.h"

#include <errno.h>

#include "base/message.h"
#include "base/runtime.h"
#include "shim/hooks/real_library.h"
#include "shim/hooks/torch/tensors.h"
#include "shim/init.h"

static struct qs_torch_runtime runtime;

static void resolve(void)
{
    int host_errno = errno;
    void *scope = qs_library_scope("libtorch_cpu.so");
    const char *missing = qs_torch_missing_import();
#define QS_TORCH_HOOKED(name, ...) runtime.name = qs_next_function(scope, #name);
#define QS_TORCH_IMPORT(name, ...)                                                                 \
    runtime.name = dlsym(scope, #name);                                                            \
    missing = runtime.name ? missing : #name;
#include "shim/hooks/torch/stable/imports.def"
    if (qs_process_enabled() && missing)
        qs_say("This PyTorch has no %s (2.10 and later do): its stable-ABI ops may go unchecked.",
               missing);
    runtime.can_check = qs_process_enabled() && !missing;
    errno = host_errno;
}

const struct qs_torch_runtime *qs_torch_runtime(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, resolve);
    return &runtime;
}
