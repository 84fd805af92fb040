/* PyTorch's operator schemas, as far as they say what a stack's slots hold. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* PyTorch itself takes no more than 64 arguments. */
enum { QS_TORCH_MAX_SLOTS = 64, QS_TORCH_MAX_WRAPPERS = 8 };

enum qs_torch_base {
    QS_TORCH_OPAQUE, /* never looked into */
    QS_TORCH_TENSOR,
    QS_TORCH_INT,
    QS_TORCH_BOOL,
    QS_TORCH_FLOAT,
    QS_TORCH_STR,
};

/* A base type inside `depth` wrappers. Bit 0 of `lists` is the outermost: set for a list, clear for
 * an optional. */
struct qs_torch_type {
    uint8_t base, depth, lists;
};

static inline bool qs_torch_is_optional(struct qs_torch_type type)
{
    return type.depth > 0 && !(type.lists & 1);
}

static inline struct qs_torch_type qs_torch_unwrapped(struct qs_torch_type type)
{
    return (struct qs_torch_type){type.base, (uint8_t)(type.depth - 1), (uint8_t)(type.lists >> 1)};
}

struct qs_torch_schema {
    int argument_count, result_count;
    struct qs_torch_type arguments[QS_TORCH_MAX_SLOTS], results[QS_TORCH_MAX_SLOTS];
    const char *names[QS_TORCH_MAX_SLOTS]; /* of the arguments; they point into `text` */
    char text[];
};

/* Steps over balanced brackets and quoted text, to the first of `ends` outside them. Null if there
 * is none. */
const char *qs_skip_balanced(const char *text, const char *ends);

/* Writes "name" or "name.overload", with no namespace, from a schema or a kernel's name. */
void qs_torch_op_name(const char *text, char *name, size_t size);

/* One allocation, for the caller to free. Null if the text is no schema, takes `...`, or is over a
 * limit above. */
struct qs_torch_schema *qs_torch_parse_schema(const char *text);
