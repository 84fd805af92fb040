/* Finding a scaled tensor's codes and scales. */
#pragma once

#include "device/common/blocks.h"
#include "device/format/thresholds.h"

QS_INLINE uint32_t qs_blocks_across(const struct qs_scaled_tensor *scaled)
{
    return (scaled->columns - 1) / scaled->block_columns + 1;
}

/* In one matrix. */
QS_INLINE uint32_t qs_blocks_down(const struct qs_scaled_tensor *scaled)
{
    return (scaled->matrix_rows - 1) / scaled->block_rows + 1;
}

QS_INLINE uint32_t qs_matrices(const struct qs_scaled_tensor *scaled)
{
    return scaled->rows / scaled->matrix_rows;
}

QS_INLINE uint32_t qs_scale_count(const struct qs_scaled_tensor *scaled)
{
    return qs_matrices(scaled) * qs_blocks_down(scaled) * qs_blocks_across(scaled);
}

/* The row of scales for a row of data. */
QS_INLINE uint32_t qs_scale_row(const struct qs_scaled_tensor *scaled, uint32_t row)
{
    return row / scaled->matrix_rows * qs_blocks_down(scaled) +
           row % scaled->matrix_rows / scaled->block_rows;
}

QS_INLINE const uint8_t *qs_row_at(const struct qs_grid *grid, uint32_t row)
{
    struct qs_block block = {row, 0, 0, -1};
    return qs_grid_row(grid, block);
}

/* Scales are numbered row by row. */
QS_INLINE uint32_t qs_scale_code(const struct qs_scaled_tensor *scaled, uint32_t number)
{
    uint32_t across = qs_blocks_across(scaled);
    struct qs_block block = {number / across, number % across, 0, -1};
    return qs_block_scale_code(&scaled->scales, block);
}

QS_INLINE float qs_scale_numbered(const struct qs_scaled_tensor *scaled, uint32_t number)
{
    return qs_decode((enum qs_format)scaled->scales.format, qs_scale_code(scaled, number));
}

QS_INLINE uint32_t qs_scale_number(const struct qs_scaled_tensor *scaled, uint32_t row,
                                   uint32_t column)
{
    return qs_scale_row(scaled, row) * qs_blocks_across(scaled) + column / scaled->block_columns;
}

/* The scales of a row of data, or null if the tensor has none. */
QS_INLINE const uint8_t *qs_scales_of_row(const struct qs_scaled_tensor *scaled, uint32_t row)
{
    return scaled->scales.base ? qs_row_at(&scaled->scales, qs_scale_row(scaled, row)) : NULL;
}

/* The scale of a value, which is 1 if `scales` is null. */
QS_INLINE float qs_scale_of_column(const struct qs_scaled_tensor *scaled, const uint8_t *scales,
                                   uint32_t column)
{
    const struct qs_grid *grid = &scaled->scales;
    if (!scales)
        return 1;
    const uint8_t *at = qs_scale_in_row(grid, scales, column / scaled->block_columns);
    return qs_decode((enum qs_format)grid->format, qs_grid_code(grid, at));
}

QS_INLINE float qs_scale_at(const struct qs_scaled_tensor *scaled, uint32_t row, uint32_t column)
{
    return qs_scale_of_column(scaled, qs_scales_of_row(scaled, row), column);
}

/* The logical index of a scale in its own operand. */
QS_INLINE uint64_t qs_scale_index(const struct qs_job *job, const struct qs_scaled_tensor *scaled,
                                  uint32_t number)
{
    const struct qs_operand *scale = &job->operands[scaled->scale_operand];
    if (scaled->order == QS_AS_STORED)
        return qs_logical_index(&scale->region, &scale->shape, number);
    if (scaled->order == QS_IN_ROWS)
        return number;
    uint32_t across = qs_blocks_across(scaled), down = qs_blocks_down(scaled);
    if (scaled->order == QS_IN_WORDS)
        return number / across * (uint64_t)qs_round_up(across, 4) + number % across;
    uint32_t inside = number % (across * down);
    return number - inside + inside % across * down + inside / across;
}

QS_INLINE bool qs_is_constant_scale(const struct qs_job *job, const struct qs_scaled_tensor *scaled)
{
    return job->header.constants >> scaled->scale_operand & 1;
}
