/* A call of a wrapped function that takes PyTorch's tensors, whichever hook wrapped it. */
#pragma once

#include "shim/hooks/torch/ops.h"
#include "shim/hooks/torch/values.h"
#include "shim/rules/rules.h"

/* Every wrapped function takes at most four words, and returns at most one. On x86-64 and aarch64
 * those travel in registers, so one type serves for all. */
typedef void *qs_torch_function(uintptr_t, uintptr_t, uintptr_t, uintptr_t);

struct qs_torch_target;
typedef void *qs_torch_entry(uintptr_t, uintptr_t, uintptr_t, uintptr_t,
                             const struct qs_torch_target *target);

struct qs_torch_call {
    const struct qs_torch_target *target;
    uintptr_t words[4];
    void *returned;
};

/* How a hook's functions take their arguments. A call that is read as QS_BAD_ABI is not counted. */
struct qs_torch_convention {
    enum qs_outcome (*read_arguments)(struct qs_torch_call *call, struct qs_torch_values *values);
    enum qs_outcome (*read_results)(struct qs_torch_call *call, struct qs_torch_values *values);
    bool fails_with_null;
    bool counts_only_gaps; /* among calls with no rule */
};

/* A wrapped function. */
struct qs_torch_target {
    qs_torch_entry *enter; /* where its trampoline leads */
    qs_torch_function *real;
    const struct qs_torch_convention *convention;
    const struct qs_torch_op *op; /* null if it is no op of the dispatcher's */
    const void *details;          /* the hook's own */
    struct qs_entry_point entry_point;
};

/* Checks the call, and forwards it. What the function throws passes through. */
qs_torch_entry qs_torch_check_call;
