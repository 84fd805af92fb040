/* A host with no Python, on the stand-in driver: server THREADS. Each thread checks host memory,
 * then captures, replays and runs a step of launches and GEMMs. The second GEMM's input has a NaN,
 * and so has a weight on the host. It prints what it computed, and fails if any call does. */
#include <cublasLt.h>
#include <cuda.h>
#include <pthread.h>
#include <quantsan.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "driver.h"

enum { MAX_THREADS = 64, ROWS = 16, ELEMENTS = ROWS * ROWS, REPLAYS = 3, E4M3_ONE = 0x38 };

#define MUST(call) ((call) ? (fprintf(stderr, "%s failed\n", #call), exit(70)) : (void)0)

static CUfunction kernels[3];

struct worker {
    pthread_t thread;
    CUstream stream;
    cublasLtHandle_t handle;
    cublasLtMatmulDesc_t operation;
    cublasLtMatrixLayout_t codes_layout, result_layout;
    CUdeviceptr source, copy, faulty, weights[2], result;
    float on_host[2][ROWS];
    unsigned sum;
};

static int copy_on_host(void *context)
{
    struct worker *worker = context;
    memcpy(worker->on_host[1], worker->on_host[0], sizeof worker->on_host[0]);
    return 0;
}

static void work_on_host(struct worker *worker)
{
    static const uint8_t weight[ROWS] = {[5] = 0x7F};
    const int64_t shape[] = {ROWS};
    struct quantsan_tensor tensor = {weight, QUANTSAN_HOST, QUANTSAN_E4M3, 1, shape, NULL};
    struct quantsan_tensor x = {worker->on_host[0], QUANTSAN_HOST, QUANTSAN_FP32, 1, shape, NULL};
    struct quantsan_tensor y = {worker->on_host[1], QUANTSAN_HOST, QUANTSAN_FP32, 1, shape, NULL};
    const struct quantsan_argument arguments[] = {{"x", &x, 0}, {"y", &y, 0}};
    worker->on_host[0][0] = 3;
    quantsan_region_begin("host");
    MUST(quantsan_op("copy_on_host", arguments, 2, NULL, copy_on_host, worker));
    quantsan_check("table", QUANTSAN_WEIGHT, &tensor, NULL);
    quantsan_region_end();
}

static CUdeviceptr filled(int byte, size_t bytes)
{
    CUdeviceptr address;
    MUST(cuMemAlloc(&address, bytes));
    return (CUdeviceptr)memset((void *)address, byte, bytes);
}

static void prepare(struct worker *worker)
{
    CUcontext context;
    cublasOperation_t transposed = CUBLAS_OP_T;
    MUST(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    MUST(cuStreamCreate(&worker->stream, CU_STREAM_NON_BLOCKING));
    MUST(cublasLtCreate(&worker->handle));
    MUST(cublasLtMatmulDescCreate(&worker->operation, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    MUST(cublasLtMatmulDescSetAttribute(worker->operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                        sizeof transposed));
    MUST(cublasLtMatrixLayoutCreate(&worker->codes_layout, CUDA_R_8F_E4M3, ROWS, ROWS, ROWS));
    MUST(cublasLtMatrixLayoutCreate(&worker->result_layout, CUDA_R_32F, ROWS, ROWS, ROWS));
    worker->source = filled(E4M3_ONE, ELEMENTS);
    worker->copy = filled(0xFF, ELEMENTS);
    worker->faulty = filled(E4M3_ONE, ELEMENTS);
    worker->weights[0] = filled(0, ELEMENTS);
    worker->weights[1] = filled(0, ELEMENTS);
    worker->result = filled(0, ELEMENTS * sizeof(float));
    ((uint8_t *)worker->faulty)[2 * ROWS + 7] = 0x7F;
}

static void multiply(struct worker *worker, CUdeviceptr weight, CUdeviceptr input, CUstream stream)
{
    const float one = 1, zero = 0;
    void *result = (void *)worker->result;
    MUST(cublasLtMatmul(worker->handle, worker->operation, &one, (void *)weight,
                        worker->codes_layout, (void *)input, worker->codes_layout, &zero, result,
                        worker->result_layout, result, worker->result_layout, NULL, NULL, 0,
                        stream));
}

static void step(struct worker *worker)
{
    int rows = ROWS, columns = ROWS;
    void *parameters[] = {&worker->source, &worker->copy, &rows, &columns};
    for (size_t i = 0; i < sizeof kernels / sizeof(CUfunction); i++)
        MUST(cuLaunchKernel(kernels[i], 1, 1, 1, 1, 1, 1, 0, worker->stream, parameters, NULL));
    multiply(worker, worker->weights[0], worker->copy, worker->stream);
    multiply(worker, worker->weights[1], worker->faulty, worker->stream);
}

static void *work(void *context)
{
    struct worker *worker = context;
    work_on_host(worker);
    prepare(worker);

    CUgraph graph;
    CUgraphExec executable;
    MUST(cuStreamBeginCapture(worker->stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
    step(worker);
    MUST(cuStreamEndCapture(worker->stream, &graph) || cuGraphInstantiate(&executable, graph, 0));
    for (int i = 0; i < REPLAYS; i++)
        MUST(cuGraphLaunch(executable, worker->stream));
    step(worker);
    MUST(cuStreamSynchronize(worker->stream));
    MUST(cuGraphExecDestroy(executable) || cuGraphDestroy(graph));

    /* The runtime API lets a thread with no current context use the default stream. */
    MUST(cuCtxSetCurrent(NULL));
    multiply(worker, worker->weights[0], worker->copy, NULL);
    MUST(cuStreamSynchronize(worker->stream));

    worker->sum = (unsigned)worker->on_host[1][0];
    for (int i = 0; i < ELEMENTS; i++)
        worker->sum += ((const uint8_t *)worker->copy)[i];
    return NULL;
}

static CUfunction define(const char *name, bool as_library_kernel)
{
    const size_t sizes[] = {sizeof(CUdeviceptr), sizeof(CUdeviceptr), sizeof(int), sizeof(int)};
    CUmodule module;
    MUST(cuModuleLoad(&module, "kernels.cubin"));
    return standin_define_kernel(module, name, sizes, 4, ELEMENTS, as_library_kernel);
}

int main(int count, char **arguments)
{
    static struct worker workers[MAX_THREADS];
    long threads = count == 2 ? strtol(arguments[1], NULL, 10) : 0;
    MUST(threads < 1 || threads > MAX_THREADS);
    kernels[0] = define("copy_rows", false);
    kernels[1] = define("copy_rows", true);
    kernels[2] = define("fp8_with_no_rule", true);
    for (int i = 0; i < threads; i++)
        MUST(pthread_create(&workers[i].thread, NULL, work, &workers[i]));
    for (int i = 0; i < threads; i++) {
        MUST(pthread_join(workers[i].thread, NULL));
        printf("%u\n", workers[i].sum);
    }
    return 0;
}
