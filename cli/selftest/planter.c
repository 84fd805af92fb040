/* The self-test's child, which stands in for a user's program under the shim. On a GPU, the ops
 * are captured before their data is copied in, so only a replay can find a fault. */
#include <cuda.h>
#include <string.h>

#include "cli/selftest/faults.h"
#include "cli/util/terminal.h"
#include "include/quantsan.h"

static struct {
#define QS_DRIVER(name) __typeof__(name) *(name);
#include "cli/selftest/driver.def"
#undef QS_DRIVER
} driver;

static CUstream stream; /* null on the host */

static void must(CUresult result, const char *name)
{
    if (result != CUDA_SUCCESS)
        qs_refuse("%s failed (%d).", name, result);
}
#define MUST(name, ...) must(driver.name(__VA_ARGS__), #name)

/* Returns why there is no GPU, or null. */
static const char *find_gpu(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!library)
        return "there is no CUDA driver";
#define QS_DRIVER(name)                                                                            \
    driver.name = (__typeof__(name) *)dlsym(library, #name);                                       \
    must(driver.name ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND, "finding " #name);
#include "cli/selftest/driver.def"
#undef QS_DRIVER
    CUresult result = driver.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE || result == CUDA_ERROR_STUB_LIBRARY)
        return "the CUDA driver has no device";
    must(result, "cuInit");
    return NULL;
}

static void open_gpu(void)
{
    CUcontext context;
    char name[256];
    MUST(cuDevicePrimaryCtxRetain, &context, 0);
    MUST(cuCtxSetCurrent, context);
    MUST(cuStreamCreate, &stream, CU_STREAM_DEFAULT);
    MUST(cuDeviceGetName, name, sizeof name, 0);
    printf("gpu %s\n", name);
}

/* A healthy pass comes last, or the next fault would be taken for a consequence of this one. An
 * update also follows a healthy pass, and lasts for as many as finding it may take. */
struct passes {
    struct qs_model planted, healthy;
    int first, last; /* that are planted */
};

static const struct qs_model *model_of(const struct passes *passes, int pass)
{
    return pass >= passes->first && pass <= passes->last ? &passes->planted : &passes->healthy;
}

/* Memory is never freed, or the shim would take a new model for the one that was there. */
static void run_on_gpu(const struct passes *passes, const char *prefix, unsigned ops)
{
    CUdeviceptr memory;
    CUgraph graph;
    CUgraphExec executable;
    MUST(cuMemAlloc_v2, &memory, sizeof passes->planted);
    MUST(cuStreamBeginCapture_v2, stream, CU_STREAM_CAPTURE_MODE_GLOBAL);
    qs_model_run(&passes->planted, prefix, ops, (void *)memory, 0, stream);
    MUST(cuStreamEndCapture, stream, &graph);
    MUST(cuGraphInstantiateWithFlags, &executable, graph, 0);
    for (int pass = 0; pass <= passes->last + 1; pass++) {
        MUST(cuMemcpy, memory, (CUdeviceptr)model_of(passes, pass), sizeof passes->planted);
        MUST(cuGraphLaunch, executable, stream);
        MUST(cuStreamSynchronize, stream);
    }
    /* A graph keeps the shapes that it captured, so none of its passes was healthy. */
    if (passes->planted.w_scales_shape[0] != passes->healthy.w_scales_shape[0]) {
        qs_model_run(&passes->healthy, prefix, ops, (void *)memory, 0, stream);
        MUST(cuStreamSynchronize, stream);
    }
}

static void run_on_host(const struct passes *passes, const char *prefix, unsigned ops)
{
    enum { MOST_RUNS = 64 };
    static struct qs_model models[MOST_RUNS], *next = models;
    struct qs_model *memory = next++;
    for (int pass = 0; pass <= passes->last + 1; pass++) {
        *memory = *model_of(passes, pass);
        qs_model_run(memory, prefix, ops, memory, QUANTSAN_HOST, NULL);
    }
}

static void run(const struct qs_planted_fault *fault, bool is_planted)
{
    enum { PASSES_AFTER_UPDATE = 64 };
    static struct passes passes;
    qs_model_make_healthy(&passes.healthy);
    passes.planted = passes.healthy;
    fault->plant(&passes.planted);
    passes.first = passes.planted.is_update;
    passes.last = passes.planted.is_update ? PASSES_AFTER_UPDATE : 0;
    if (!is_planted)
        passes.planted = passes.healthy;
    struct qs_prefix prefix = qs_fault_prefix(fault, is_planted);
    if (stream)
        run_on_gpu(&passes, prefix.text, fault->ops);
    else
        run_on_host(&passes, prefix.text, fault->ops);
}

int qs_plant_faults(const char *place)
{
    if (!quantsan_is_active())
        qs_refuse("libquantsan.so could not be preloaded.");
    const char *why_not = strcmp(place, "host") == 0 ? "--host was given" : find_gpu();
    if (why_not && strcmp(place, "gpu") == 0)
        qs_refuse("%s.", why_not);
    if (why_not)
        printf("host %s\n", why_not);
    else
        open_gpu();
    fflush(stdout);
    for (const struct qs_planted_fault *fault = qs_planted_faults; fault->kind; fault++) {
        run(fault, false);
        run(fault, true);
    }
    return 0;
}
