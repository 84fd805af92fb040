/* What the shim keeps in each CUDA context: its kernels, its memory and a mailbox. */
#pragma once

#include "core/call/call.h"
#include "shim/exec/driver.h"
#include "shim/exec/scratch.h"

struct qs_context {
    CUcontext handle;
    unsigned long long id; /* unlike the handle, never reused */
    int generation;
    uint32_t multiprocessors;
    uint32_t full_grid; /* how many workers fill the GPU, beside their coordinator */
    bool kernels_wait;  /* for a programmatic dependency: they were compiled for sm_90 or later */
    CUfunction short_kernel, medium_kernel, long_kernel, probe_kernel;
    struct qs_memory *memory;                                 /* a device address */
    struct qs_mailbox *mailbox;                               /* as the device sees it */
    struct qs_dump_buffer *dump_buffer, *dump_buffer_on_host; /* null unless a dump is wanted */
    struct qs_recorder *recorder;                             /* null unless the context records */
    struct qs_sample_ring *ring;                              /* as the device sees it */
    struct qs_scratch_pool scratch;
};

/* The context that the call runs in, set up at first sight. */
enum qs_outcome qs_context_of(const struct qs_call *call, struct qs_context **context);

/* Makes it current unless it is. Pass the result to qs_context_leave. */
bool qs_context_enter(CUcontext handle);
void qs_context_leave(bool pushed);
