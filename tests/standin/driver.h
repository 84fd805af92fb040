/* A stand-in for the CUDA driver, for one thread at a time. Device memory is host memory, and a
 * check kernel is the check source compiled for the host, its blocks run in shuffled order.
 *
 * Work is queued and runs only when someone waits, graph nodes run in any order that their edges
 * allow, and a call that the real driver forbids during capture invalidates the capture. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

/* The function that STANDIN_FAIL names returns an error. */
bool standin_told_to_fail(const char *name);
#define MAY_FAIL()                                                                                 \
    if (standin_told_to_fail(__func__))                                                            \
    return CUDA_ERROR_UNKNOWN

/* Counts a call that blocks or allocates. False if a capture forbids it. */
bool standin_may_wait(void);
void standin_run_queues(void);

struct CUfunc_st {
    size_t argument_bytes; /* of a check kernel; 0 for one of the host's */
    /* A kernel of the host's copies from its first parameter to its second. */
    size_t copied_bytes;
    const char *name;
    CUmodule module; /* null for a CUkernel */
    size_t parameter_count, sizes[64];
};

CUresult standin_launch_copy(CUfunction function, CUstream stream, void **parameters, void **extra);
