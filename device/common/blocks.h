/* What the checks of finite values share: finding blocks, codes and scales in grids. */
#pragma once

#include "device/common/publish.h"
#include "device/common/record.h"
#include "device/common/scan.h"
#include "device/format/decode.h"

struct qs_block {
    uint32_t row, column; /* the column counts blocks */
    uint32_t values;
    int64_t slot; /* of its token, if the result is a cache */
};

/* With no slot. */
QS_INLINE struct qs_block qs_block_of(const struct qs_quantizer *quantizer, uint32_t number)
{
    uint32_t row = number / quantizer->row_blocks, column = number - row * quantizer->row_blocks;
    uint32_t left = quantizer->columns - column * quantizer->block;
    struct qs_block block = {row, column, left < quantizer->block ? left : quantizer->block, -1};
    return block;
}

QS_INLINE struct qs_block qs_block_numbered(const struct qs_job *job, uint32_t index,
                                            uint32_t number)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    struct qs_block block = qs_block_of(quantizer, number);
    if (quantizer->result.pages)
        block.slot = qs_slot_of_row(job, block.row / quantizer->result.group_rows);
    return block;
}

QS_INLINE const uint8_t *qs_row_in_group(const struct qs_grid *grid, const uint8_t *group,
                                         uint32_t row)
{
    if (grid->layout != QS_STRIDED) {
        group += qs_line_of_row((enum qs_layout)grid->layout, row) * grid->bits / 2;
        row = grid->layout == QS_SWIZZLED_128X4 ? row / 128 : row / 8;
    }
    return group + (uint64_t)row * grid->row_stride;
}

/* Null if the row has no place in the cache. */
QS_INLINE const uint8_t *qs_grid_row(const struct qs_grid *grid, struct qs_block block)
{
    uint32_t group = block.row / grid->group_rows, row = block.row - group * grid->group_rows;
    const uint8_t *at = grid->base;
    if (grid->pages) {
        int64_t slot = block.slot;
        group = (uint32_t)slot / grid->page_size;
        if (slot < 0 || slot > UINT32_MAX || group >= grid->pages)
            return NULL;
        at += (uint64_t)((uint32_t)slot - group * grid->page_size) * grid->token_stride;
    }
    return qs_row_in_group(grid, at + group * grid->group_stride, row);
}

/* The logical index of its first value in the source. */
QS_INLINE uint64_t qs_block_index(const struct qs_quantizer *quantizer, struct qs_block block)
{
    return (uint64_t)block.row * quantizer->columns + block.column * quantizer->block;
}

QS_INLINE const uint8_t *qs_block_in(const struct qs_job *job, uint32_t index,
                                     const struct qs_grid *grid, struct qs_block block)
{
    const uint8_t *row = qs_grid_row(grid, block);
    uint64_t column = block.column * qs_quantizer_at(job, index)->block;
    return row ? row + column * grid->bits / 8 : NULL;
}

QS_INLINE uint32_t qs_grid_code(const struct qs_grid *grid, const uint8_t *at)
{
    struct qs_codes codes = {0, 0, 0, grid->bits / 8U};
    return qs_load_code(&codes, at);
}

QS_INLINE const uint8_t *qs_scale_in_row(const struct qs_grid *scales, const uint8_t *row,
                                         uint32_t column)
{
    return row + (uint64_t)(column / 4) * scales->quad_stride +
           (uint64_t)(column % 4) * scales->column_stride;
}

/* Null where there is none. */
QS_INLINE const uint8_t *qs_scale_address(const struct qs_grid *scales, struct qs_block block)
{
    const uint8_t *row = scales->base ? qs_grid_row(scales, block) : NULL;
    return row ? qs_scale_in_row(scales, row, block.column) : NULL;
}

/* 0 where there is none. */
QS_INLINE uint32_t qs_block_scale_code(const struct qs_grid *scales, struct qs_block block)
{
    const uint8_t *at = qs_scale_address(scales, block);
    return at ? qs_grid_code(scales, at) : 0;
}

/* Of two values in a byte, the first is the low one. */
QS_INLINE uint32_t qs_code_in_row(const struct qs_grid *grid, const uint8_t *row, uint32_t column)
{
    if (grid->bits == 4)
        return row[column / 2] >> column % 2 * 4 & 0xF;
    return qs_grid_code(grid, row + (uint64_t)column * (grid->bits / 8));
}

QS_INLINE float qs_value_in_row(const struct qs_grid *grid, const uint8_t *row, uint32_t column)
{
    return qs_decode((enum qs_format)grid->format, qs_code_in_row(grid, row, column));
}

/* The first `count` bytes of a chunk at any address, and zeros for the rest. */
QS_INLINE struct qs_chunk qs_load_bytes(const uint8_t *at, uint32_t count)
{
    if (count >= QS_CHUNK_BYTES && (uintptr_t)at % QS_CHUNK_BYTES == 0)
        return qs_load_chunk(at);
    struct qs_chunk chunk = qs_load_part(at, (int)qs_least(count, QS_CHUNK_BYTES));
    chunk.word[3] |= count >= QS_CHUNK_BYTES ? (uint32_t)at[QS_CHUNK_BYTES - 1] << 24 : 0;
    return chunk;
}

QS_INLINE uint32_t qs_byte_of(struct qs_chunk chunk, int byte)
{
    return chunk.word[byte / 4] >> byte % 4 * 8 & 0xFF;
}

QS_INLINE void qs_keep_larger(uint64_t *maximum, uint64_t value)
{
    *maximum = value > *maximum ? value : *maximum;
}

/* Run by whole warps. */
QS_INLINE void qs_add_pair(uint64_t *sum, uint64_t *maximum, uint64_t own_sum, uint64_t own_maximum)
{
    if (!qs_reduce_warp(&own_sum, &own_maximum) || !own_sum)
        return;
    qs_add(sum, own_sum);
    qs_raise(maximum, own_maximum);
}

/* The part of an operand's `total` that lies up to the batch's last live row. */
QS_INLINE uint64_t qs_share_in_play(const struct qs_job *job, uint32_t index, uint64_t total)
{
    const struct qs_batch batch = job->header.pass->batch;
    bool is_batch = qs_writes_cache(&job->header.rows) ||
                    (qs_batch_is_current(job) && qs_keeps_batch_order(job));
    uint32_t rows = qs_batch_rows(job);
    return is_batch && rows && qs_row_width(&job->operands[index], rows)
               ? total / rows * batch.live_rows
               : total;
}

QS_INLINE uint32_t qs_global_index(const struct qs_quantizer *quantizer, uint32_t row)
{
    return quantizer->global_rows ? row / quantizer->global_rows : 0;
}

QS_INLINE float qs_global_of(const struct qs_quantizer *quantizer, uint32_t row)
{
    return quantizer->global ? quantizer->global[qs_global_index(quantizer, row)]
                             : quantizer->global_number;
}

QS_INLINE bool qs_is_usable_global(float global)
{
    return global > 0 && qs_is_finite(global);
}

/* What the source's values are divided by, besides any block scale. */
QS_INLINE double qs_global_factor(const struct qs_quantizer *quantizer, float global)
{
    if (quantizer->global_form == QS_GLOBAL_AMAX)
        return (double)global / quantizer->full_range;
    return quantizer->global_form == QS_GLOBAL_DIVIDES ? 1.0 / global : global;
}

/* Without their signs, codes sort as their values do. */
QS_INLINE uint32_t qs_amax_of_chunks(const struct qs_grid *grid, const struct qs_chunk *chunks,
                                     int count)
{
    uint32_t largest = 0, mask = grid->magnitudes & ~0U >> (32 - grid->bits);
    QS_ROLLED
    for (uint32_t shift = 0; shift < 32; shift += grid->bits) {
        QS_UNROLL
        for (int i = 0; i < 4 * count; i++)
            largest = qs_most(largest, chunks[i / 4].word[i % 4] >> shift & mask);
    }
    return largest;
}

/* The code of the largest magnitude, which is not finite if any value is not. */
QS_COLD uint32_t qs_amax_code(const struct qs_grid *grid, const uint8_t *at, uint32_t values)
{
    enum { IN_FLIGHT = 4 };
    const uint8_t *end = at + (uint64_t)values * grid->bits / 8;
    uint32_t largest = 0;
    QS_ROLLED
    while ((uintptr_t)at % QS_CHUNK_BYTES == 0 && end - at >= QS_CHUNK_BYTES) {
        struct qs_chunk chunks[IN_FLIGHT] = {{{0}}};
        QS_UNROLL
        for (int i = 0; i < IN_FLIGHT; i++) {
            if (end - at < QS_CHUNK_BYTES)
                continue;
            chunks[i] = qs_load_chunk(at);
            at += QS_CHUNK_BYTES;
        }
        largest = qs_most(largest, qs_amax_of_chunks(grid, chunks, IN_FLIGHT));
    }
    QS_ROLLED
    for (; at < end; at += grid->bits / 8)
        largest = qs_most(largest, qs_grid_code(grid, at) & grid->magnitudes);
    return largest;
}

QS_INLINE float qs_amax(const struct qs_grid *grid, const uint8_t *at, uint32_t values)
{
    return qs_decode((enum qs_format)grid->format, qs_amax_code(grid, at, values));
}

/* A block whose largest value is above this has a scale that would have kept it. */
QS_INLINE double qs_format_limit(const struct qs_quantizer *quantizer, float global)
{
    double limit = quantizer->scale_limit * qs_global_factor(quantizer, global);
    return limit > quantizer->result_limit ? limit : quantizer->result_limit;
}

/* Makes a record speak of the global scale that serves `row`. */
QS_INLINE void qs_mark_global(struct qs_record *record, const struct qs_quantizer *quantizer,
                              uint32_t row)
{
    struct qs_element_location global = {
        quantizer->global_label,
        {{qs_global_index(quantizer, quantizer->rows - 1) + 1}, 1, QS_NO_AXIS},
        qs_global_index(quantizer, row),
        QS_IN_LIVE};
    record->element = global;
}
