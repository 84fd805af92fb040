/* A stand-in for the CUDA driver. Device memory is host memory, and a check kernel is the check
 * source compiled for the host, its blocks run in shuffled order.
 *
 * Work is queued and runs only when someone waits, graph nodes run in any order that their edges
 * allow, and a call that the real driver forbids during capture invalidates the capture. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

/* STANDIN_FAIL is a function, which always fails, or the number of one call of the shim's. */
bool standin_told_to_fail(const char *name, const void *caller);
extern bool standin_has_failed;
#define MAY_FAIL()                                                                                 \
    if (standin_told_to_fail(__func__, __builtin_return_address(0)))                               \
    return CUDA_ERROR_UNKNOWN

/* Holds the driver's one lock, which a thread may take again, to the end of the block. */
int standin_lock(void);
void standin_unlock(const int *unused);
#define LOCKED() __attribute__((cleanup(standin_unlock), unused)) int locked = standin_lock()

/* Counts a call that blocks or allocates. False if a capture forbids it. */
bool standin_may_wait(void);
void standin_run_queues(void);

/* A number below `count`, from a fixed seed. */
uint32_t standin_pick(size_t count);

struct qs_job_list;
/* `let_next_start` is called once every block has said so or ended. */
void standin_run_kernel(const struct qs_job_list *argument, void (*let_next_start)(void));

struct CUfunc_st {
    size_t argument_bytes; /* of a check kernel; 0 for one of the host's */
    /* A kernel of the host's copies from its first parameter to its second. */
    size_t copied_bytes;
    const char *name;
    CUmodule module; /* null for a CUkernel */
    size_t parameter_count, sizes[64];
};

/* The image is not read, so a test says what kernel it holds. */
CUfunction standin_define_kernel(CUmodule module, const char *name, const size_t *sizes, int count,
                                 size_t copied_bytes, bool as_library_kernel);
CUresult standin_copy_as_kernel(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream);
CUresult standin_launch_copy(CUfunction function, CUstream stream, void **parameters, void **extra);
