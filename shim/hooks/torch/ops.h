/* The libraries and ops that extensions have registered with PyTorch. An op's schema and kernels
 * may arrive in any order. Entries last for the life of the process. */
#pragma once

#include "shim/hooks/torch/schema.h"
#include "shim/hooks/torch/stable/abi.h"
#include "shim/rules/rules.h"

struct qs_torch_op {
    struct qs_torch_op *next;
    const char *space;
    char name[QS_MAX_OP_NAME];
    /* A schema that was declared in Python never reaches the shim, and sets neither. */
    _Atomic(const struct qs_torch_schema *) schema;
    atomic_bool has_bad_schema;
};

/* A wrapped kernel, with its op and its rules. */
struct qs_torch_target {
    qs_torch_kernel *real;
    const struct qs_torch_op *op;
    struct qs_entry_point entry_point;
};

/* `key` is the dispatch key of the library's kernels, or null for a library of schemas. */
void qs_torch_add_library(qs_torch_library library, const char *space, const char *key);

void qs_torch_add_schema(qs_torch_library library, const char *text);

/* Null if the kernel is to be left alone, as a Meta kernel is. */
const struct qs_torch_op *qs_torch_op_of_kernel(qs_torch_library library, const char *name);
