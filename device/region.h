/* A tensor as the scan sees it: runs of contiguous bytes in memory order, cut into tiles, and the
 * way back from a place in memory to a logical index. shim/plan/lower.c builds it. */
#pragma once

#include "formats.h"

enum {
    QS_MAX_RANK = 5,
    QS_CHUNK_BYTES = sizeof(struct qs_chunk),
    QS_LOADS_PER_LANE = 4, /* in flight at once: enough to saturate HBM */
    QS_TILE_CHUNKS = QS_LANES * QS_LOADS_PER_LANE,
    QS_TILE_BYTES = QS_TILE_CHUNKS * QS_CHUNK_BYTES,
};

/* The swizzled layouts store a matrix of scales as row-major tiles of 128 or 8 rows by 4 columns,
 * padded to whole tiles. Matrices of a batch follow one another. */
enum qs_layout { QS_STRIDED, QS_SWIZZLED_128X4, QS_SWIZZLED_8X4 };

struct qs_region {
    const uint8_t *base;
    uint64_t run_bytes;
    struct qs_codes codes;
    uint32_t tiles;

    /* A tile covers 2^tile_width_log2 chunks from each of as many neighbouring runs as fit. */
    uint8_t outer_rank; /* 0: the whole tensor is one run */
    uint8_t tile_width_log2;
    uint8_t layout; /* enum qs_layout */
    uint8_t rank;
    uint32_t tiles_across, tiles_down;
    uint64_t outer_extent[QS_MAX_RANK]; /* fastest first */
    int64_t outer_stride[QS_MAX_RANK];  /* in bytes */

    uint64_t shape[QS_MAX_RANK];
    uint64_t copies;                   /* logical elements per stored one, from broadcast axes */
    uint8_t memory_order[QS_MAX_RANK]; /* the axes that are stored, fastest first */
    uint8_t stored_rank;
    bool row_major; /* memory order is logical order */
};

#define QS_PADDING UINT64_MAX

QS_INLINE uint64_t qs_divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

QS_INLINE uint64_t qs_swizzle_tile_rows(enum qs_layout layout)
{
    return layout == QS_SWIZZLED_128X4 ? 128 : 8;
}

QS_INLINE uint64_t qs_unswizzle(const struct qs_region *region, uint64_t position)
{
    uint64_t rows = region->shape[region->rank - 2];
    uint64_t columns = region->shape[region->rank - 1];
    uint64_t tile_rows = qs_swizzle_tile_rows((enum qs_layout)region->layout);
    uint64_t across = qs_divide_up(columns, 4);
    uint64_t down = qs_divide_up(rows, tile_rows);

    uint64_t tile = position / 4 / tile_rows;
    uint64_t line = position / 4 % tile_rows;
    if (region->layout == QS_SWIZZLED_128X4)
        line = line % 4 * 32 + line / 4;
    uint64_t row = tile / across % down * tile_rows + line;
    uint64_t column = tile % across * 4 + position % 4;
    if (row >= rows || column >= columns)
        return QS_PADDING;
    return (tile / across / down * rows + row) * columns + column;
}

/* The row-major logical index of the element that comes at `position` in memory order. */
QS_INLINE uint64_t qs_logical_index(const struct qs_region *region, uint64_t position)
{
    if (region->row_major)
        return position;
    if (region->layout != QS_STRIDED)
        return qs_unswizzle(region, position);

    uint64_t index = 0;
    for (int i = 0; i < region->stored_rank; i++) {
        int axis = region->memory_order[i];
        uint64_t offset = position % region->shape[axis];
        position /= region->shape[axis];
        for (int inner = axis + 1; inner < region->rank; inner++)
            offset *= region->shape[inner];
        index += offset;
    }
    return index;
}
