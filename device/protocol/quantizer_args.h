/* A quantizer's source and result, as flooring.h and clipping.h see them.
 * core/checks/quantizer/plan.c builds this, in two neighbouring operands of the job: the first is
 * labelled as the source and holds the qs_quantizer_input, the second is labelled as the global
 * scale and holds the qs_quantizer_output. */
#pragma once

#include "device/format/region.h"

enum { QS_MAX_QUANTIZATIONS = 2 };

/* A matrix whose rows come in groups: the heads of a token, or the rows of one of a batch. Strides
 * are in bytes. In a cache a group is an entry, which its slot finds. */
struct qs_grid {
    const uint8_t *base;
    int64_t group_stride; /* in a cache, between pages */
    uint32_t group_rows;
    uint32_t row_stride;                     /* in a swizzled layout, between rows of tiles */
    uint32_t column_stride, quad_stride;     /* of scales, which are often packed in fours */
    uint32_t token_stride, page_size, pages; /* 0 but in a cache */
    uint32_t magnitudes; /* the bits of a word that are no sign; 0 if the format has no zero */
    uint8_t format;      /* enum qs_format */
    uint8_t layout;      /* enum qs_layout */
    uint8_t bits;
};

/* How the number that a call gives becomes the factor by which its blocks are dequantized. */
enum qs_global_form { QS_GLOBAL_MULTIPLIES, QS_GLOBAL_DIVIDES, QS_GLOBAL_AMAX };

struct qs_quantizer_input {
    struct qs_grid source;
    uint32_t rows, columns, block, row_blocks;
    const float *global;    /* if null, it is `global_number` */
    uint32_t global_stride; /* 1 if there is one for each row, else 0 */
    float global_number;
    float full_range;   /* the largest code times the largest block scale */
    float scale_limit;  /* with a global factor of 1, no scale fits a block at or under this */
    float result_limit; /* the result's own format holds nothing under this */
    float epsilon;      /* the library's documented floor under a block's largest value */
    float clip_limit; /* what is over this is clipped; 0 unless the only scale is the global one */
    uint8_t global_form;  /* enum qs_global_form */
    uint8_t number;       /* among the call's comparisons */
    bool has_codes;       /* it is no fake quantizer */
    bool records_samples; /* a GEMM may read its codes as they are */
};

struct qs_quantizer_output {
    struct qs_grid result;
    struct qs_grid scales; /* with no base if the result is dequantized */
    uint32_t scale_reach;  /* bytes of them, if they are one matrix that another layout may fit */
};

/* Why a block that is not zero decodes to zeros. */
enum qs_loss { QS_FLOORED, QS_UNDERFLOWED, QS_BAD_GLOBAL, QS_LOSS_COUNT };

/* In blocks. All zeros is empty. */
struct qs_losses {
    uint64_t count[QS_LOSS_COUNT];
    uint64_t first_inverted[QS_LOSS_COUNT];
};

/* What a record of flooring holds in `values`, and the flags in its `detail`. */
enum { QS_LOST_AMAX, QS_LOST_LIMIT, QS_LOST_GLOBAL, QS_LOST_AMONG };
enum { QS_LOST_TO_EPSILON = 1, QS_LOST_WITH_ZERO_SCALE = 2, QS_LOST_UNDER_GLOBAL = 4 };

/* What a static scale has made of the values that are finite and not zero. All zeros is empty. */
enum qs_excess { QS_CLIPPED, QS_FLUSHED, QS_EXCESS_COUNT };
struct qs_range {
    uint64_t values, largest_code;
    uint64_t outside[QS_EXCESS_COUNT], first_inverted[QS_EXCESS_COUNT];
};

/* What a record of clipping holds in `values`. Its `detail` is the excess. */
enum { QS_RANGE_AMAX, QS_RANGE_LIMIT, QS_RANGE_SCALE, QS_RANGE_AMONG };
