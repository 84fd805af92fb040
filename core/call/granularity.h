/* Granularity: how much data one scale covers, and so which shape of scale a kernel reads. */
#pragma once

#include "device/format/region.h"

enum { QS_MAX_GRANULARITIES = 3 };

enum qs_granularity_kind {
    QS_NO_GRANULARITY,
    QS_PER_TENSOR,
    QS_PER_ROW,
    QS_PER_EXPERT,
    QS_PER_SHARD, /* of each expert: its gate and its up projection */
    QS_PER_BLOCK,
/* Blocks along a row, in a layout of the kernel's own: QS_PER_BLOCK plus that layout. */
#define QS_LAYOUT(id, name, phrase) QS_LAID_##id,
#include "device/format/layouts.def"
};

struct qs_granularity {
    uint32_t columns; /* of a block */
    uint16_t rows;
    uint8_t kind; /* enum qs_granularity_kind */
};

/* The scales that a kernel expects. A record carries this in its `values`. */
struct qs_expectation {
    struct qs_granularity granularities[QS_MAX_GRANULARITIES]; /* any one of them */
    uint8_t format;                                            /* enum qs_format */
};

enum qs_mismatch_cause {
    QS_FITS,
    QS_TOO_SHORT,
    QS_TOO_FEW_EXPERTS,
    QS_WRONG_AXES,
    QS_WRONG_ORDER,
    QS_WRONG_STRIDES,
    QS_WRONG_DTYPE,
    QS_ONLY_FIRST_READ, /* a warning only: the other scales may be copies of the first */
};

/* How a scale fails to fit its data. The other members are unset if `cause` is QS_FITS. */
struct qs_shape_mismatch {
    enum qs_mismatch_cause cause;
    struct qs_expectation expected;
    struct qs_shape passed, basis;
};

/* The scales in the order of memory, padding included. `basis` is the data's shape in values, with
 * its contiguous axis last or, for a granularity with a layout, the rows and blocks to be laid out.
 */
struct qs_shape qs_granularity_shape(struct qs_granularity granularity,
                                     const struct qs_shape *basis);

/* As a rule's `layout=` has them. */
extern const char *const qs_layout_names[QS_LAYOUT_COUNT];
