/* A tensor as the scan sees it: runs of contiguous bytes in memory order, cut into tiles, and the
 * way back from a place in memory to a logical index. core/plan/lower.c builds it. */
#pragma once

#include "device/format/formats.h"

enum {
    QS_MAX_RANK = 5,
    QS_CHUNK_BYTES = sizeof(struct qs_chunk),
    QS_LOADS_PER_THREAD = 4, /* in flight at once: enough to saturate HBM */
    QS_TILES_IN_FLIGHT = 2,  /* of a flat region, for when a block has more than one */
    QS_TILE_CHUNKS = QS_THREADS * QS_LOADS_PER_THREAD,
    QS_TILE_BYTES = QS_TILE_CHUNKS * QS_CHUNK_BYTES,
};

/* The swizzled layouts store a matrix of scales as row-major tiles of 128 or 8 rows by 4 columns,
 * padded to whole tiles. Matrices of a batch follow one another. */
enum qs_layout { QS_STRIDED, QS_SWIZZLED_128X4, QS_SWIZZLED_8X4 };

enum qs_scale_layout {
    QS_AS_PASSED, /* no layout is named: the tensor's own strides hold */
#define QS_LAYOUT(id, name, phrase) QS_LAYOUT_##id,
#include "device/format/layouts.def"
    QS_LAYOUT_COUNT
};

enum { QS_NO_AXIS = 0xFF };

struct qs_shape {
    uint64_t extent[QS_MAX_RANK];
    uint8_t rank;
    uint8_t token_axis; /* or QS_NO_AXIS, if the leading axes run over tokens */
};

/* How many elements the axes from `axis` on span. */
QS_INLINE uint64_t qs_elements_from(const struct qs_shape *shape, int axis)
{
    uint64_t elements = 1;
    for (; axis < shape->rank; axis++)
        elements *= shape->extent[axis];
    return elements;
}

struct qs_region {
    const uint8_t *base;
    uint64_t run_bytes;
    struct qs_codes codes;
    uint32_t tiles;

    /* A tile covers 2^tile_width_log2 chunks from each of as many neighbouring runs as fit. */
    uint8_t outer_rank; /* 0: the whole tensor is one run */
    uint8_t tile_width_log2;
    uint8_t layout;      /* enum qs_layout */
    bool flat;           /* one run, which starts on a chunk */
    bool even_rows;      /* at most one axis of runs, which start on chunks and end on words */
    uint8_t spare_bytes; /* that end each row of packed scales, and hold none */
    uint16_t row_bytes;  /* of such a row; else 0 */
    uint32_t tiles_across, runs;
    uint32_t outer_extent[QS_MAX_RANK]; /* fastest first */
    int64_t outer_stride[QS_MAX_RANK];  /* in bytes */

    uint64_t copies;                   /* logical elements per stored one, from broadcast axes */
    uint8_t memory_order[QS_MAX_RANK]; /* the axes that are stored, fastest first */
    uint8_t stored_rank;
    bool row_major; /* memory order is logical order */
};

#define QS_NO_INDEX UINT64_MAX

QS_INLINE uint64_t qs_divide_up(uint64_t value, uint64_t divisor)
{
    return (value + divisor - 1) / divisor;
}

QS_INLINE int64_t qs_round_up(int64_t value, uint64_t multiple)
{
    return (int64_t)(qs_divide_up(value, multiple) * multiple);
}

QS_INLINE uint32_t qs_least(uint32_t one, uint32_t other)
{
    return one < other ? one : other;
}

QS_INLINE uint32_t qs_most(uint32_t one, uint32_t other)
{
    return one > other ? one : other;
}

QS_INLINE uint64_t qs_swizzle_tile_rows(enum qs_layout layout)
{
    return layout == QS_SWIZZLED_128X4 ? 128 : 8;
}

/* A tile holds one line of four scales for each of its rows. These two invert each other. */
QS_INLINE uint32_t qs_line_of_row(enum qs_layout layout, uint32_t row)
{
    return layout == QS_SWIZZLED_128X4 ? row % 32 * 4 + row / 32 % 4 : row % 8;
}

QS_INLINE uint32_t qs_row_of_line(enum qs_layout layout, uint32_t line)
{
    return layout == QS_SWIZZLED_128X4 ? line % 4 * 32 + line / 4 : line;
}

QS_INLINE uint64_t qs_unswizzle(const struct qs_region *region, const struct qs_shape *shape,
                                uint64_t position)
{
    uint64_t rows = shape->extent[shape->rank - 2];
    uint64_t columns = shape->extent[shape->rank - 1];
    uint64_t tile_rows = qs_swizzle_tile_rows((enum qs_layout)region->layout);
    uint64_t across = qs_divide_up(columns, 4);
    uint64_t down = qs_divide_up(rows, tile_rows);

    uint64_t tile = position / 4 / tile_rows;
    uint32_t line = (uint32_t)(position / 4 % tile_rows);
    uint64_t row =
        tile / across % down * tile_rows + qs_row_of_line((enum qs_layout)region->layout, line);
    uint64_t column = tile % across * 4 + position % 4;
    if (row >= rows || column >= columns)
        return QS_NO_INDEX;
    return (tile / across / down * rows + row) * columns + column;
}

/* The row-major logical index of the element that comes at `position` in memory order, or
 * QS_NO_INDEX for the padding of a swizzled layout. */
QS_INLINE uint64_t qs_logical_index(const struct qs_region *region, const struct qs_shape *shape,
                                    uint64_t position)
{
    if (region->row_major)
        return position;
    if (region->layout != QS_STRIDED)
        return qs_unswizzle(region, shape, position);

    uint64_t index = 0;
    for (int i = 0; i < region->stored_rank; i++) {
        int axis = region->memory_order[i];
        index += position % shape->extent[axis] * qs_elements_from(shape, axis + 1);
        position /= shape->extent[axis];
    }
    return index;
}

QS_INLINE bool qs_is_spare(const struct qs_region *region, uint64_t index)
{
    return region->spare_bytes &&
           index % region->row_bytes + region->spare_bytes >= region->row_bytes;
}

/* A paged cache. An entry is what one token has in it: one place along the first axis (the page)
 * and along the token axis, and all of the other axes. It is read in units of one chunk or, where
 * strides or alignment forbid that, of one element. */
struct qs_cache {
    const uint8_t *base;
    struct qs_codes codes;
    int64_t stride[QS_MAX_RANK];   /* in bytes */
    uint32_t unit_elements, units; /* of an entry */
    uint32_t page_size;
};
