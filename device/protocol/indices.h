/* The masks, offsets and page tables that an op is given. They are read where the op runs, so they
 * are fresh at each replay, and nothing in them is trusted: every read is bounded. */
#pragma once

#include "device/platform/platform.h"

/* A vector or a matrix of integers. All zeros is an empty one. */
struct qs_indices {
    const void *data;
    uint32_t count, width;
    uint32_t stride; /* between the `count` rows, in elements */
    uint32_t bytes;  /* 4 or 8 */
};

/* -1 outside the list. */
QS_INLINE int64_t qs_index_at(const struct qs_indices *list, int64_t row, int64_t column)
{
    if (row < 0 || row >= list->count || column < 0 || column >= list->width)
        return -1;
    int64_t at = row * list->stride + column;
    return list->bytes == 4 ? ((const int32_t *)list->data)[at] : ((const int64_t *)list->data)[at];
}

QS_INLINE int64_t qs_index(const struct qs_indices *list, int64_t row)
{
    return qs_index_at(list, row, 0);
}

enum qs_row_source {
    QS_ROWS_OF_BATCH, /* the op does not say: its rows are the last KV write's */
#define QS_ROW_SOURCE(id, line, name, lists) QS_ROWS_##id,
#include "device/protocol/row_sources.def"
    QS_ROW_SOURCE_COUNT
};

enum { QS_MAX_ROW_LISTS = 4, QS_QUERY_OFFSETS = QS_MAX_ROW_LISTS - 1 };

struct qs_rows {
    uint8_t source;     /* enum qs_row_source */
    bool has_null_slot; /* slot 0 belongs to no sequence, and should never hold NaN */
    bool has_padding_slot;
    bool is_sampled; /* attention reads all of these pages, and may hide NaN in them */
    int32_t padding_slot;
    struct qs_indices lists[QS_MAX_ROW_LISTS];
};

/* The list of `rows listed` is cut into one tile for each item of the experts' list, and a tile's
 * size is a power of two. */
QS_INLINE uint32_t qs_listed_tile(const struct qs_indices *lists)
{
    uint32_t tile = 1;
    while (tile < lists[0].count && (uint64_t)tile * lists[2].count < lists[0].count)
        tile *= 2;
    return tile;
}

QS_INLINE bool qs_writes_cache(const struct qs_rows *rows)
{
    return rows->source == QS_ROWS_SLOTS || rows->source == QS_ROWS_PAGES;
}

QS_INLINE bool qs_reads_cache(const struct qs_rows *rows)
{
    return rows->source == QS_ROWS_INDPTR || rows->source == QS_ROWS_TABLE;
}
