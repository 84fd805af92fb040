/* The cublasLtMatmul hook, once per symbol version: a process may hold two majors, and each caller
 * must reach its own. */
#include "hooks/cublaslt.h"

#include <dlfcn.h>
#include <string.h>

#include "check.h"
#include "process.h"

struct major {
    const char *soname; /* also its symbol version */
    struct qs_cublaslt library;
    struct qs_op *op;
};

static struct major major_12 = {.soname = "libcublasLt.so.12"};
static struct major major_13 = {.soname = "libcublasLt.so.13"};

/* Another preload's wrapper has no version, which the loader accepts and dlvsym does not. */
static void *next_matmul(const struct major *major)
{
    Dl_info owner;
    void *next = dlsym(RTLD_NEXT, "cublasLtMatmul");
    bool is_wrapper =
        next && dladdr(next, &owner) && !strstr(basename(owner.dli_fname), "cublasLt");
    return is_wrapper ? next : dlvsym(RTLD_NEXT, "cublasLtMatmul", major->soname);
}

static void resolve(struct major *major)
{
    /* Python loads extensions RTLD_LOCAL, so RTLD_NEXT cannot see the real library. It still goes
     * first for the call itself, in case another preload wraps it too. */
    void *real = dlopen(major->soname, RTLD_LAZY | RTLD_NOLOAD);
    void *scope = real ? real : RTLD_NEXT;
    void *next = next_matmul(major);
    major->library.matmul = next ? next : dlvsym(scope, "cublasLtMatmul", major->soname);
    major->library.operation_attribute =
        dlvsym(scope, "cublasLtMatmulDescGetAttribute", major->soname);
    major->library.layout_attribute =
        dlvsym(scope, "cublasLtMatrixLayoutGetAttribute", major->soname);
    /* The tables' lock is safe across a fork only once the process is enabled. */
    if (qs_process_enabled())
        major->op = qs_op_named("cublasLtMatmul", QS_OP_GEMM);
}

static bool begin(const struct major *major, const struct qs_matmul *matmul, struct qs_call *call,
                  struct qs_ticket *ticket)
{
    if (!qs_should_check())
        return false;
    enum qs_outcome outcome = qs_describe_matmul(matmul, call);
    call->op = major->op;
    if (outcome != QS_CHECKED) {
        qs_unchecked(call->op, outcome);
        return false;
    }
    qs_before(call, ticket);
    return true;
}

#define HOOK(version)                                                                              \
    static void resolve_##version(void)                                                            \
    {                                                                                              \
        resolve(&major_##version);                                                                 \
    }                                                                                              \
    QS_EXPORT __typeof__(cublasLtMatmul) qs_hook_matmul_##version;                                 \
    __asm__(".symver qs_hook_matmul_" #version ", cublasLtMatmul@libcublasLt.so." #version);       \
    cublasStatus_t qs_hook_matmul_##version(                                                       \
        cublasLtHandle_t handle, cublasLtMatmulDesc_t operation, const void *alpha, const void *a, \
        cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,           \
        const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,                 \
        cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,   \
        size_t workspace_bytes, cudaStream_t stream)                                               \
    {                                                                                              \
        static pthread_once_t once = PTHREAD_ONCE_INIT;                                            \
        pthread_once(&once, resolve_##version);                                                    \
        const struct qs_cublaslt *library = &major_##version.library;                              \
        if (!library->matmul)                                                                      \
            return CUBLAS_STATUS_NOT_INITIALIZED;                                                  \
        struct qs_matmul matmul = {library,       operation,     alpha,                            \
                                   beta,          {a, a_layout}, {b, b_layout},                    \
                                   {c, c_layout}, {d, d_layout}, stream};                          \
        struct qs_call call;                                                                       \
        struct qs_ticket ticket;                                                                   \
        bool begun = begin(&major_##version, &matmul, &call, &ticket);                             \
        cublasStatus_t status =                                                                    \
            library->matmul(handle, operation, alpha, a, a_layout, b, b_layout, beta, c, c_layout, \
                            d, d_layout, algorithm, workspace, workspace_bytes, stream);           \
        if (begun)                                                                                 \
            qs_after(&ticket, status == CUBLAS_STATUS_SUCCESS);                                    \
        return status;                                                                             \
    }

HOOK(12)
HOOK(13)
