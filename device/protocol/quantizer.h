/* A quantizer's source and result: the arguments that the checks of quantizers share.
 * core/plan/quantizer.c builds them, in a slot that is labelled as the source. */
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

struct qs_quantizer {
    struct qs_grid source, result;
    struct qs_grid scales; /* with no base if the result is dequantized */
    uint32_t
        scale_reach; /* bytes of the scales, if they are one matrix that another layout may fit */
    struct qs_label global_label;
    uint32_t rows, columns, block, row_blocks;
    const float *global;  /* if null, it is `global_number` */
    uint32_t global_rows; /* that share each of several global scales, or 0 if there is one */
    float global_number;
    float full_range;   /* the largest code times the largest block scale */
    float scale_limit;  /* with a global factor of 1, no scale fits a block at or under this */
    float result_limit; /* the result's own format holds nothing under this */
    float epsilon;      /* the library's documented floor under a block's largest value */
    /* Where no KV write can class the rows, underflow is no finding. There, this is a code of the
     * source's that is a little under the epsilon, for qs_has_no_code_over. */
    uint32_t ignored;
    uint8_t global_form; /* enum qs_global_form */
    bool is_static;      /* its only scale is the global one */
    /* The result and the scales are one group each and in no cache, there is one global scale,
     * blocks begin with a whole word, and scales are bytes or words. */
    bool is_one_matrix;
    bool has_codes; /* false for a fake quantizer, whose result is dequantized */
};

/* The planner keeps this under 2^31. */
QS_INLINE uint32_t qs_block_count(const struct qs_quantizer *quantizer)
{
    return quantizer->rows * quantizer->row_blocks;
}

/* What a format can hold. */
struct qs_format_range {
    float largest;
    float vanishing; /* a value at or under this rounds, or is flushed, to zero */
    float half_step; /* between normal codes, as a share of the value; 0 for a format of scales */
};

QS_INLINE struct qs_format_range qs_range_of(enum qs_format format)
{
    const struct qs_format_range e4m3 = {448, 0x1p-10F, 0x1p-4F}, e5m2 = {57344, 0x1p-17F, 0x1p-3F},
                                 e2m1 = {6, 0.25F, 0.25F}, e8m0 = {0x1p127F, 0x1p-126F, 0},
                                 fp16 = {65504, 0x1p-25F, 0},
                                 fp32 = {0x1.fffffep127F, 0x1p-126F, 0}, none = {0, 0, 0};
    if (format == QS_E4M3 || format == QS_E5M2 || format == QS_E2M1)
        return format == QS_E4M3 ? e4m3 : format == QS_E5M2 ? e5m2 : e2m1;
    if (format == QS_BF16 || format == QS_FP32)
        return fp32;
    return format == QS_E8M0 ? e8m0 : format == QS_FP16 ? fp16 : none;
}
