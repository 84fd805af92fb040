/* The ops that have been registered with PyTorch. An op's schema and kernels may arrive in any
 * order. Entries last for the life of the process. */
#pragma once

#include "core/call/ops.h"
#include "shim/hooks/torch/schema.h"

/* The stable-ABI hook has entries of its own, so that it relies on nothing that is not stable.
 * pybind11 functions count as classic. */
enum qs_torch_abi { QS_TORCH_STABLE, QS_TORCH_CLASSIC, QS_TORCH_ABI_COUNT };

struct qs_torch_op {
    struct qs_torch_op *next;
    /* Neither is set until the hook has seen the schema's text. */
    _Atomic(const struct qs_torch_schema *) schema;
    atomic_bool has_bad_schema;
    char name[QS_MAX_OP_NAME];
    char space[];
};

/* True while the stable-ABI hook forwards a kernel, which then reaches the dispatcher's hook too.
 */
extern _Thread_local bool qs_torch_forwards_stable_kernel;

/* `text` is a schema or a kernel's name. Null if the name is too long. */
struct qs_torch_op *qs_torch_op_named(enum qs_torch_abi abi, const char *space, const char *text);

void qs_torch_add_schema(enum qs_torch_abi abi, const char *space, const char *text);

/* Whether the kernels of this dispatch key get real tensors. */
bool qs_torch_key_computes(const char *key);
