/* A snapshot of a stack. The kernel consumes its arguments, so they are decoded before it runs. */
#pragma once

#include "shim/hooks/torch/schema.h"
#include "shim/hooks/torch/stable/abi.h"
#include "shim/rules/value.h"

/* Over a whole stack, the items of its lists included. */
enum { QS_TORCH_MAX_VALUES = 256, QS_TORCH_MAX_TEXT = 1024 };

struct qs_torch_values {
    struct qs_arguments slots; /* as rules bind them */
    bool types_are_claimed;    /* by a rule, not known from a schema */
    bool has_meta_tensor;
    int count, held;
    size_t text_size;
    struct qs_value values[QS_TORCH_MAX_VALUES];
    qs_torch_tensor tensors[QS_TORCH_MAX_VALUES]; /* for each value: its handle, or null */
    char text[QS_TORCH_MAX_TEXT];
};

/* The slots' values come first in `values`, and list items after them. Tensors are borrowed. */
enum qs_outcome qs_torch_read(struct qs_torch_values *values, const uint64_t *stack,
                              const struct qs_torch_type *types, int count, bool types_are_claimed);

/* Keeps the tensors alive across the kernel. Release them whether or not it succeeds. */
bool qs_torch_hold(struct qs_torch_values *values);
void qs_torch_release(struct qs_torch_values *values);

/* Reads the held tensors again. False if the kernel gave one of them other memory. */
bool qs_torch_kept_storage(struct qs_torch_values *values);
