/* Launching a job in a call's stream. */
#pragma once

#include "shim/exec/context.h"
#include "shim/exec/executor.h"

CUfunction qs_kernel_for(const struct qs_context *context, const struct qs_job *job);

/* How many blocks fill the GPU. */
uint32_t qs_full_grid(const struct qs_context *context);

enum qs_outcome qs_outcome_of(CUresult result, const char *name);

/* With `is_early` it may be set up while the op still runs: its kernel waits for the op's end. */
enum qs_outcome qs_launch_job(const struct qs_pending_call *pending, const struct qs_job *job,
                              bool is_early);
