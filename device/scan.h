/* The clean path: does a block's share of a region hold anything non-finite? It loads and tests
 * whole chunks, and leaves counting to count.h. No byte outside the region's runs is loaded. */
#pragma once

#include "job.h"

/* How much of a region is looked at: all of it, or only its leading rows. */
struct qs_reach {
    uint64_t run_bytes;
    uint32_t runs;
};

QS_INLINE struct qs_reach qs_whole(const struct qs_region *region)
{
    struct qs_reach reach = {region->run_bytes, region->runs};
    return reach;
}

/* One load's share of a run: a whole aligned chunk, part of one at either end, or nothing. */
struct qs_span {
    const uint8_t *run, *begin, *end;
    uint32_t run_number;
};

QS_INLINE const uint8_t *qs_run_address(const struct qs_region *region, uint32_t run)
{
    const uint8_t *address = region->base;
    int axis = 0;
    QS_ROLLED
    for (; axis + 1 < region->outer_rank; axis++) {
        address += run % region->outer_extent[axis] * region->outer_stride[axis];
        run /= region->outer_extent[axis];
    }
    return address + run * region->outer_stride[axis];
}

QS_INLINE struct qs_span qs_tile_span(const struct qs_region *region, struct qs_reach reach,
                                      uint32_t tile, uint32_t slot)
{
    uint32_t width_log2 = region->tile_width_log2;
    uint32_t band = region->outer_rank ? tile / region->tiles_across : 0;
    uint64_t chunk = (uint64_t)(tile - band * region->tiles_across) << width_log2 |
                     (slot & ((1U << width_log2) - 1));

    struct qs_span span;
    span.run_number = band * (QS_TILE_CHUNKS >> width_log2) + (slot >> width_log2);
    span.run = qs_run_address(region, span.run_number);
    int64_t begin = (int64_t)(chunk * QS_CHUNK_BYTES - (uintptr_t)span.run % QS_CHUNK_BYTES);
    int64_t end = begin + QS_CHUNK_BYTES;
    int64_t limit = span.run_number < reach.runs ? (int64_t)reach.run_bytes : 0;
    span.begin = span.run + (begin < 0 ? 0 : begin);
    span.end = span.run + (end > limit ? limit : end);
    return span;
}

/* Less than a chunk, with its loads all in flight at once. Zeros are finite in every format. */
QS_INLINE struct qs_chunk qs_load_part(const uint8_t *begin, int bytes)
{
    struct qs_chunk chunk = {{0}};
    QS_UNROLL
    for (int i = 0; i < QS_CHUNK_BYTES - 1; i++)
        chunk.word[i / 4] |= (i < bytes ? (uint32_t)begin[i] : 0) << i % 4 * 8;
    return chunk;
}

QS_INLINE bool qs_chunks_are_dirty(const struct qs_codes *codes, const struct qs_chunk *chunks)
{
    bool dirty = false;
    QS_UNROLL
    for (int i = 0; i < QS_LOADS_PER_LANE; i++)
        dirty |= qs_chunk_is_dirty(codes, chunks[i]);
    return dirty;
}

/* The elements after the last whole chunk are left to qs_tail_is_dirty. */
QS_INLINE bool qs_flat_tile_is_dirty(const struct qs_region *region, struct qs_reach reach,
                                     uint32_t tile, uint32_t lane)
{
    struct qs_chunk chunks[QS_LOADS_PER_LANE] = {{{0}}};
    uint64_t offset = (uint64_t)tile * QS_TILE_BYTES + lane * QS_CHUNK_BYTES;
    int64_t left = (int64_t)(reach.run_bytes - offset);
    QS_UNROLL
    for (int i = 0; i < QS_LOADS_PER_LANE; i++) {
        int ahead = i * QS_LANES * QS_CHUNK_BYTES;
        if (left >= ahead + QS_CHUNK_BYTES)
            chunks[i] = qs_load_chunk(region->base + offset + ahead);
    }
    return qs_chunks_are_dirty(&region->codes, chunks);
}

/* One element for each lane. This is all of a scalar. */
QS_INLINE bool qs_tail_is_dirty(const struct qs_region *region, struct qs_reach reach,
                                uint32_t tile, uint32_t lane)
{
    uint64_t offset =
        reach.run_bytes / QS_CHUNK_BYTES * QS_CHUNK_BYTES + lane * region->codes.bytes;
    return offset < reach.run_bytes && offset / QS_TILE_BYTES == tile &&
           qs_classify(&region->codes, qs_load_code(&region->codes, region->base + offset)) !=
               QS_FINITE;
}

QS_INLINE bool qs_strided_tile_is_dirty(const struct qs_region *region, struct qs_reach reach,
                                        uint32_t tile, uint32_t lane)
{
    struct qs_chunk chunks[QS_LOADS_PER_LANE] = {{{0}}};
    uint32_t partial = 0; /* a bit per load that is less than a chunk */
    QS_UNROLL
    for (uint32_t i = 0; i < QS_LOADS_PER_LANE; i++) {
        struct qs_span span = qs_tile_span(region, reach, tile, i * QS_LANES + lane);
        if (span.end - span.begin == QS_CHUNK_BYTES)
            chunks[i] = qs_load_chunk(span.begin);
        else if (span.begin < span.end)
            partial |= 1U << i;
    }
    bool dirty = false;
    QS_ROLLED
    for (; partial; partial &= partial - 1) {
        uint32_t load = qs_bits_set(~partial & (partial - 1));
        struct qs_span span = qs_tile_span(region, reach, tile, load * QS_LANES + lane);
        dirty |= qs_chunk_is_dirty(&region->codes,
                                   qs_load_part(span.begin, (int)(span.end - span.begin)));
    }
    return dirty || qs_chunks_are_dirty(&region->codes, chunks);
}

/* Shares count tiles from the tensor's end, which its producer wrote last and is the likeliest to
 * be still in L2. */
QS_INLINE uint32_t qs_tile_of(const struct qs_region *region, uint32_t item)
{
    return region->tiles - 1 - item;
}

/* The lane's answer, which need not be about the elements that it would count. */
QS_INLINE bool qs_share_is_dirty(const struct qs_region *region, bool flat, struct qs_reach reach,
                                 struct qs_share share)
{
    bool dirty = false;
    if (!flat) {
        QS_ROLLED
        for (uint32_t item = share.first; item < share.end; item += share.step) {
            QS_FOR_LANES (lane)
                dirty |= qs_strided_tile_is_dirty(region, reach, qs_tile_of(region, item), lane);
        }
        return dirty;
    }
    QS_ROLLED
    for (uint32_t item = share.first; item < share.end; item += share.step) {
        QS_FOR_LANES (lane) {
            dirty |= qs_flat_tile_is_dirty(region, reach, qs_tile_of(region, item), lane);
            dirty |= qs_tail_is_dirty(region, reach, qs_tile_of(region, item), lane);
        }
    }
    return dirty;
}
