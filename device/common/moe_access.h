/* Finding the codes and scales of a fused MoE. */
#pragma once

#include "device/format/decode.h"
#include "device/protocol/moe.h"

/* In a dense array of floats of any width. */
QS_INLINE float qs_float_at(const void *array, uint32_t format, uint64_t index)
{
    if (format == QS_FP32)
        return ((const float *)array)[index];
    bool is_wide = format == QS_FP16 || format == QS_BF16;
    return qs_decode((enum qs_format)format,
                     is_wide ? ((const uint16_t *)array)[index] : ((const uint8_t *)array)[index]);
}

QS_INLINE uint32_t qs_moe_blocks_across(const struct qs_moe_matrix *matrix)
{
    return (matrix->columns - 1) / matrix->block_columns + 1;
}

/* Of one expert, padding included. */
QS_INLINE uint64_t qs_moe_scale_count(const struct qs_moe_matrix *matrix)
{
    uint32_t across = qs_moe_blocks_across(matrix);
    if (matrix->scale_layout == QS_LAYOUT_128X4)
        return (uint64_t)qs_round_up(matrix->rows, 128) * (uint64_t)qs_round_up(across, 4);
    return (uint64_t)((matrix->rows - 1) / matrix->block_rows + 1) * across;
}

/* A row as it is stored, with what is the same for all its columns worked out. */
struct qs_moe_row {
    const uint8_t *codes;
    uint64_t first_scale;
};

QS_INLINE struct qs_moe_row qs_moe_row_at(const struct qs_moe_matrix *matrix, uint32_t expert,
                                          uint32_t row)
{
    uint64_t matrix_bytes = (uint64_t)matrix->rows * matrix->columns * matrix->bits / 8;
    uint64_t across = qs_moe_blocks_across(matrix), scale = row / matrix->block_rows * across;
    if (matrix->scale_layout == QS_LAYOUT_128X4)
        scale = (across + 3) / 4 * 512 * (row / 128) +
                (uint64_t)qs_line_of_row(QS_SWIZZLED_128X4, row) * 4;
    else if (matrix->scale_layout == QS_LAYOUT_TRANSPOSED)
        scale = row;
    struct qs_moe_row found = {matrix->codes + expert * matrix_bytes +
                                   (uint64_t)row * matrix->panel_bytes,
                               expert * qs_moe_scale_count(matrix) + scale};
    return found;
}

QS_INLINE const uint8_t *qs_moe_codes(const struct qs_moe_matrix *matrix, struct qs_moe_row row,
                                      uint32_t column)
{
    uint32_t byte = column * matrix->bits / 8, inside = byte % matrix->panel_bytes;
    return row.codes + (uint64_t)(byte - inside) * matrix->rows + inside;
}

QS_INLINE float qs_moe_scale(const struct qs_moe_matrix *matrix, struct qs_moe_row row,
                             uint32_t column)
{
    if (!matrix->scales)
        return 1;
    uint64_t block = column / matrix->block_columns;
    if (matrix->scale_layout == QS_LAYOUT_128X4)
        block = block / 4 * 512 + block % 4;
    else if (matrix->scale_layout == QS_LAYOUT_TRANSPOSED)
        block *= matrix->rows;
    return qs_float_at(matrix->scales, matrix->scale_format, row.first_scale + block);
}

QS_INLINE float qs_expert_number(const struct qs_moe_args *moe, enum qs_expert_number which,
                                 uint32_t expert)
{
    const float *numbers = moe->numbers[which];
    return numbers ? numbers[moe->per_expert >> which & 1 ? expert : 0] : moe->defaults[which];
}

QS_INLINE bool qs_rounds_input(const struct qs_moe_args *moe)
{
    return moe->input.bits == 16 && moe->input.format != moe->rounding;
}
