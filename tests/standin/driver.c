/* The stand-in driver's devices, contexts, memory and kernels. */
#include "driver.h"

#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>

#include "device/checks/non_finite/weight_probe.h"
#include "device/protocol/job_list.h"

enum { DEVICES = 2, MAX_PUSHES = 8, MULTIPROCESSORS = 3 };

struct CUctx_st {
    int unused;
};

static struct CUctx_st contexts[DEVICES];
static _Thread_local CUcontext stack[MAX_PUSHES];
static _Thread_local int top;
static size_t allocated;

static struct allocation {
    CUdeviceptr base;
    size_t bytes;
} * allocations;
static size_t allocation_count;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
bool standin_has_failed;

int standin_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void standin_unlock(const int *unused)
{
    pthread_mutex_unlock(&lock);
}

bool standin_told_to_fail(const char *name, const void *caller)
{
    static long calls;
    const char *chosen = getenv("STANDIN_FAIL");
    if (!chosen || strcmp(chosen, name) == 0)
        return chosen != NULL;
    Dl_info from;
    if (!dladdr(caller, &from) || !strstr(from.dli_fname, "libquantsan") ||
        ++calls != strtol(chosen, NULL, 10))
        return false;
    fprintf(stderr, "failing %s\n", name);
    return standin_has_failed = true;
}

CUresult cuInit(unsigned flags)
{
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version)
{
    const char *chosen = getenv("STANDIN_VERSION");
    *version = chosen ? (int)strtol(chosen, NULL, 10) : CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
    snprintf(name, size, "the stand-in driver");
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    MAY_FAIL();
    *context = &contexts[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    MAY_FAIL();
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    MAY_FAIL();
    const char *generation = getenv("STANDIN_GENERATION");
    if (attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        *value = generation ? (int)strtol(generation, NULL, 10) : 9;
    else
        *value = MULTIPROCESSORS;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    stack[top] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    MAY_FAIL();
    *context = stack[top];
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    MAY_FAIL();
    stack[++top] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    MAY_FAIL();
    *context = stack[top--];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    MAY_FAIL();
    if (!stack[top])
        return CUDA_ERROR_INVALID_CONTEXT;
    *device = (CUdevice)(stack[top] - contexts);
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    MAY_FAIL();
    *id = context - contexts;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    MAY_FAIL();
    *(int *)value = 0;
    return CUDA_SUCCESS;
}

/* Fresh memory holds 0xFF, NaN in every format, so that reading it shows. */
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
    LOCKED();
    MAY_FAIL();
    if (!standin_may_wait())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    *address = (CUdeviceptr)memset(memalign(256, bytes), 0xFF, bytes);
    allocated += bytes;
    allocations = reallocarray(allocations, allocation_count + 1, sizeof *allocations);
    allocations[allocation_count++] = (struct allocation){*address, bytes};
    return CUDA_SUCCESS;
}

/* The bytes stay, so that a test can tell by a finding that they were read. */
CUresult cuMemFree(CUdeviceptr address)
{
    LOCKED();
    for (size_t i = 0; i < allocation_count; i++)
        if (allocations[i].base == address)
            allocations[i].bytes = 0;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
    LOCKED();
    MAY_FAIL();
    for (size_t i = 0; i < allocation_count; i++) {
        *base = allocations[i].base;
        *bytes = allocations[i].bytes;
        if (address - *base < *bytes)
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    LOCKED();
    *total = (size_t)1 << 36;
    *available = *total - allocated;
    return CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *address, size_t bytes, unsigned flags)
{
    MAY_FAIL();
    return standin_may_wait() ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned flags)
{
    MAY_FAIL();
    *address = (CUdeviceptr)host;
    return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes)
{
    LOCKED();
    if (!standin_may_wait())
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    standin_run_queues();
    memcpy((void *)to, (void *)from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuLibraryLoadData(CUlibrary *library, const void *code, CUjit_option *jit_options,
                           void **jit_values, unsigned jit_count, CUlibraryOption *options,
                           void **values, unsigned count)
{
    MAY_FAIL();
    const uint32_t fatbin_magic = 0xBA55ED50;
    *library = (CUlibrary)code;
    if (*(const uint32_t *)code != fatbin_magic)
        return CUDA_ERROR_INVALID_IMAGE;
    return standin_may_wait() ? CUDA_SUCCESS : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

CUresult cuLibraryGetKernel(CUkernel *kernel, CUlibrary library, const char *name)
{
    MAY_FAIL();
    static struct CUfunc_st few = {.argument_bytes = sizeof(struct qs_short_list)};
    static struct CUfunc_st many = {.argument_bytes = sizeof(struct qs_medium_list)};
    static struct CUfunc_st most = {.argument_bytes = sizeof(struct qs_long_list)};
    static struct CUfunc_st probe = {.argument_bytes = sizeof(struct qs_weight_probe)};
    *kernel = (CUkernel)(strstr(name, "short")   ? &few
                         : strstr(name, "probe") ? &probe
                         : strstr(name, "long")  ? &most
                                                 : &many);
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function)
{
    MAY_FAIL();
    *value = getenv("STANDIN_SM_80") ? 80 : 90;
    return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel)
{
    MAY_FAIL();
    *function = (CUfunction)kernel;
    return CUDA_SUCCESS;
}
