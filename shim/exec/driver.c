/* Resolves the functions of driver.def, past the hooks: the shim's own launches are not checked. */
#include "shim/exec/driver.h"

#include <dlfcn.h>

#include "base/runtime.h"
#include "base/symbols.h"

struct qs_driver qs_driver;

static const char *failure;

static void resolve(void)
{
    /* A call on GPU memory means that the host has loaded the driver. */
    void *library = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) {
        failure = "finding libcuda.so.1";
        return;
    }
#define QS_DRIVER(name)                                                                            \
    qs_driver.name = (__typeof__(name) *)qs_real_dlsym()(library, #name);                          \
    failure = qs_driver.name ? failure : "finding " #name " in the CUDA driver";
#include "shim/exec/driver.def"
#undef QS_DRIVER
}

bool qs_driver_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, resolve);
    return !failure || qs_driver_succeeded(CUDA_ERROR_NOT_FOUND, failure);
}

bool qs_driver_succeeded(CUresult result, const char *name)
{
    if (result != CUDA_SUCCESS)
        qs_process_stop_checking(name, (int)result);
    return result == CUDA_SUCCESS;
}

bool qs_driver_answered(CUresult result, const char *name)
{
    if (result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_OPERATING_SYSTEM ||
        result == CUDA_ERROR_UNKNOWN)
        qs_process_stop_checking(name, (int)result);
    return result == CUDA_SUCCESS;
}
