/* The one neutral description of a hooked call, whatever library and ABI it came through. */
#pragma once

#include "state.h"
#include "state/coverage.h"

/* In a 4-bit format, an element of a view is a byte that holds two values. */
struct qs_view {
    const void *data;
    enum qs_format format;
    enum qs_layout layout;
    int rank;
    int64_t shape[QS_MAX_RANK];
    int64_t stride[QS_MAX_RANK]; /* in elements; unused in a swizzled layout */
};

struct qs_call_operand {
    struct qs_view view;
    const char *name; /* valid for the life of the process */
    enum qs_role role;
    bool written;
    const float *gate; /* as in qs_operand */
};

enum { QS_CURRENT_DEVICE = -1 };

struct qs_call {
    struct qs_op *op;
    bool on_gpu;
    int device; /* an ordinal, or QS_CURRENT_DEVICE */
    void *stream;
    int count;
    struct qs_call_operand operands[QS_MAX_OPERANDS];
};

struct qs_format_info {
    const char *name;
    uint32_t bits, special, payload;
};

extern const struct qs_format_info qs_formats[QS_FORMAT_COUNT];
extern const char *const qs_role_names[QS_ROLE_COUNT];

int64_t qs_round_up(int64_t value, uint64_t multiple);
int64_t qs_element_bytes(enum qs_format format);
int64_t qs_view_elements(const struct qs_view *view);
void qs_view_make_dense(struct qs_view *view);

/* The bytes that a view with elements spans, padding included, relative to its `data`. */
struct qs_extent {
    int64_t begin, end;
};
struct qs_extent qs_view_extent(const struct qs_view *view);
