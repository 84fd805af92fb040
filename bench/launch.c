/* Host time per launch of an empty kernel that has no rule, through the hook and past it. Run it
 * with the shim preloaded. */
#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { ROUNDS = 301, LAUNCHES = 256 }; /* few enough never to fill the driver's queue */

static const char ptx[] = ".version 7.0\n.target sm_80\n.address_size 64\n"
                          ".visible .entry plain() { ret; }\n"
                          ".visible .entry counted_fp8() { ret; }\n";

static void *driver;

#define CALL(name, ...) require(((__typeof__(name) *)dlsym(driver, #name))(__VA_ARGS__), #name)

static void require(CUresult result, const char *name)
{
    if (result == CUDA_SUCCESS)
        return;
    fprintf(stderr, "%s returned %d\n", name, result);
    exit(1);
}

static double microseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static double time_launches(__typeof__(cuLaunchKernel) *launch, CUfunction kernel)
{
    CALL(cuStreamSynchronize, NULL);
    double start = microseconds();
    for (int i = 0; i < LAUNCHES; i++)
        require(launch(kernel, 1, 1, 1, 1, 1, 1, 0, NULL, NULL, NULL), "cuLaunchKernel");
    return (microseconds() - start) / LAUNCHES;
}

static int compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *times)
{
    qsort(times, ROUNDS, sizeof *times, compare);
    return times[ROUNDS / 2];
}

int main(void)
{
    driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *(*glibc_dlsym)(void *, const char *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "dlsym");
    void *hooked = driver ? dlsym(driver, "cuLaunchKernel") : NULL;
    void *direct = driver ? glibc_dlsym(driver, "cuLaunchKernel") : NULL;
    if (hooked == direct) {
        fputs("This needs the CUDA driver, and the shim preloaded.\n", stderr);
        return 2;
    }
    CUcontext context;
    CUmodule module;
    CALL(cuInit, 0);
    CALL(cuDevicePrimaryCtxRetain, &context, 0);
    CALL(cuCtxSetCurrent, context);
    CALL(cuModuleLoadData, &module, ptx);

    puts("| Kernel | Direct, us | Added by the hook, us |\n|---|--:|--:|");
    for (const char *const *name = (const char *[]){"plain", "counted_fp8", NULL}; *name; name++) {
        CUfunction kernel;
        CALL(cuModuleGetFunction, &kernel, module, *name);
        double base[ROUNDS], added[ROUNDS];
        for (int i = 0; i < ROUNDS; i++) {
            base[i] = time_launches(direct, kernel);
            added[i] = time_launches(hooked, kernel) - base[i];
        }
        printf("| %s | %.3f | %.3f |\n", *name, median(base), median(added));
    }
    return 0;
}
