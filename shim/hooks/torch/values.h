/* A snapshot of a call's arguments or results. A kernel consumes its arguments, so they are decoded
 * before it runs. */
#pragma once

#include "shim/hooks/torch/abi.h"
#include "shim/hooks/torch/schema.h"
#include "shim/rules/value.h"

/* Over a whole stack, the items of its lists included. */
enum { QS_TORCH_MAX_VALUES = 256, QS_TORCH_MAX_TEXT = 1024 };

/* What a value is decoded from. Each hook has its own meaning for `word`. */
struct qs_torch_slot {
    uint64_t word;
    struct qs_torch_type type;
};

struct qs_torch_values {
    struct qs_arguments arguments; /* as rules bind them */
    bool is_traced;                /* a tensor has no memory */
    bool has_rule;                 /* set by the caller. If false, tensors are read only in part */
    int count, held;
    size_t text_size;
    struct qs_torch_slot slots[QS_TORCH_MAX_VALUES];
    struct qs_value values[QS_TORCH_MAX_VALUES];
    qs_torch_tensor tensors[QS_TORCH_MAX_VALUES]; /* for each value: its handle, or null */
    char text[QS_TORCH_MAX_TEXT];
};

/* Decodes the slot at `index`. Its value is None until the reader sets it. */
typedef enum qs_outcome qs_torch_slot_reader(struct qs_torch_values *values, int index);

/* Decodes the first `count` slots, which the caller has filled in, and then the items of lists.
 * Tensors are borrowed. */
enum qs_outcome qs_torch_read(struct qs_torch_values *values, int count,
                              qs_torch_slot_reader *read);

/* For a reader. qs_torch_set_list returns the items' slots to fill in, or null past the limit. */
void qs_torch_set_tensor(struct qs_torch_values *values, int index, qs_torch_tensor handle);
enum qs_outcome qs_torch_set_string(struct qs_torch_values *values, int index, const char *data,
                                    size_t size);
struct qs_torch_slot *qs_torch_set_list(struct qs_torch_values *values, int index, size_t size);

/* Sets each tensor's `is_parameter`. */
void qs_torch_find_parameters(struct qs_torch_values *values);

/* Keeps the tensors alive across the kernel. Release them whether or not it succeeds. */
bool qs_torch_hold(struct qs_torch_values *values);
void qs_torch_release(struct qs_torch_values *values);

/* Reads the held tensors again. False if the kernel gave one of them other memory, unless that one
 * had none and `may_fill_empty`. */
bool qs_torch_kept_storage(struct qs_torch_values *values, bool may_fill_empty);
