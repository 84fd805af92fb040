/* The clean path: does a block's share of a region hold anything non-finite? It loads and tests
 * whole chunks, and leaves counting to count.h. No byte outside the region's runs is loaded. */
#pragma once

#include "device/protocol/job.h"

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

/* Sets `run` in some spans from their numbers. An axis is read and its divisor inverted once for
 * them all. */
QS_INLINE void qs_find_runs(const struct qs_region *region, struct qs_span *spans, int count)
{
    uint32_t left[QS_LOADS_PER_THREAD];
    QS_UNROLL
    for (int i = 0; i < count; i++) {
        spans[i].run = region->base;
        left[i] = spans[i].run_number;
    }
    int axis = 0;
    QS_ROLLED
    for (; axis + 1 < region->outer_rank; axis++) {
        QS_UNROLL
        for (int i = 0; i < count; i++) {
            spans[i].run += left[i] % region->outer_extent[axis] * region->outer_stride[axis];
            left[i] /= region->outer_extent[axis];
        }
    }
    QS_UNROLL
    for (int i = 0; i < count; i++)
        spans[i].run += left[i] * region->outer_stride[axis];
}

QS_INLINE const uint8_t *qs_run_address(const struct qs_region *region, uint32_t run)
{
    struct qs_span span;
    span.run_number = run;
    qs_find_runs(region, &span, 1);
    return span.run;
}

struct qs_chunk_place {
    uint32_t run;
    uint64_t chunk; /* within it */
};

QS_INLINE struct qs_chunk_place qs_place_in_tile(const struct qs_region *region, uint32_t tile,
                                                 uint32_t slot)
{
    uint32_t width_log2 = region->tile_width_log2;
    uint32_t band = region->outer_rank ? tile / region->tiles_across : 0;
    struct qs_chunk_place place = {band * (QS_TILE_CHUNKS >> width_log2) + (slot >> width_log2),
                                   (uint64_t)(tile - band * region->tiles_across) << width_log2 |
                                       (slot & ((1U << width_log2) - 1))};
    return place;
}

/* The spans of up to QS_LOADS_PER_THREAD of a thread's slots in a tile, from `slot` on. */
QS_INLINE void qs_find_spans(const struct qs_region *region, struct qs_reach reach, uint32_t tile,
                             uint32_t slot, struct qs_span *spans, int count)
{
    uint64_t chunks[QS_LOADS_PER_THREAD];
    QS_UNROLL
    for (int i = 0; i < count; i++) {
        struct qs_chunk_place place = qs_place_in_tile(region, tile, slot + i * QS_THREADS);
        spans[i].run_number = place.run;
        chunks[i] = place.chunk;
    }
    qs_find_runs(region, spans, count);
    QS_UNROLL
    for (int i = 0; i < count; i++) {
        struct qs_span *span = &spans[i];
        int64_t begin =
            (int64_t)(chunks[i] * QS_CHUNK_BYTES - (uintptr_t)span->run % QS_CHUNK_BYTES);
        int64_t end = begin + QS_CHUNK_BYTES;
        int64_t limit = span->run_number < reach.runs ? (int64_t)reach.run_bytes : 0;
        span->begin = span->run + (begin < 0 ? 0 : begin);
        span->end = span->run + (end > limit ? limit : end);
    }
}

QS_INLINE struct qs_span qs_tile_span(const struct qs_region *region, struct qs_reach reach,
                                      uint32_t tile, uint32_t slot)
{
    struct qs_span span;
    qs_find_spans(region, reach, tile, slot, &span, 1);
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

QS_INLINE bool qs_chunks_have_nonfinite(const struct qs_codes *codes, const struct qs_chunk *chunks,
                                        int count)
{
    bool bad = false;
    QS_UNROLL
    for (int i = 0; i < count; i++)
        bad |= qs_chunk_has_nonfinite(codes, chunks[i]);
    return bad;
}

/* A thread's part of a tile. The last chunk is what follows the whole chunks of one run. */
enum { QS_CHUNKS_PER_THREAD = QS_LOADS_PER_THREAD + 1 };
struct qs_tile {
    struct qs_chunk chunks[QS_CHUNKS_PER_THREAD];
};

/* Where a thread's part of a tile is. A load that is out of reach has no bytes. */
struct qs_tile_loads {
    const uint8_t *at[QS_CHUNKS_PER_THREAD];
    uint32_t bytes[QS_CHUNKS_PER_THREAD];
};

/* For a region with `even_rows`, which needs a tenth of the general case's instructions. */
QS_INLINE struct qs_tile_loads qs_find_even_tile(const struct qs_region *region,
                                                 struct qs_reach reach, uint32_t tile,
                                                 uint32_t thread)
{
    struct qs_chunk_place first = qs_place_in_tile(region, tile, 0);
    uint32_t width_log2 = region->tile_width_log2, width = QS_CHUNK_BYTES << width_log2;
    int64_t stride = region->outer_stride[0], skipped = (int64_t)first.chunk * QS_CHUNK_BYTES;
    const uint8_t *corner = region->base + first.run * stride + skipped;
    int64_t left = (int64_t)reach.run_bytes - skipped;
    uint32_t bytes = left < 0 ? 0 : left < width ? (uint32_t)left : width;
    uint32_t runs =
        first.run < reach.runs ? qs_least(reach.runs - first.run, QS_TILE_CHUNKS >> width_log2) : 0;
    uint32_t rest = bytes % QS_CHUNK_BYTES;

    struct qs_tile_loads loads;
    QS_UNROLL
    for (uint32_t i = 0; i < QS_LOADS_PER_THREAD; i++) {
        uint32_t slot = i * QS_THREADS + thread;
        uint32_t run = slot >> width_log2, offset = slot * QS_CHUNK_BYTES & (width - 1);
        loads.at[i] = corner + run * stride + offset;
        loads.bytes[i] = run < runs && offset < bytes - rest ? QS_CHUNK_BYTES : 0;
    }
    loads.at[QS_LOADS_PER_THREAD] = corner + thread * stride + (bytes - rest);
    loads.bytes[QS_LOADS_PER_THREAD] = thread < runs ? rest : 0;
    return loads;
}

/* The same with fewer instructions, for all of a region that is flat as well. */
QS_INLINE struct qs_tile_loads qs_find_flat_tile(const struct qs_region *region, uint32_t tile,
                                                 uint32_t thread)
{
    uint64_t skipped = (uint64_t)tile * QS_TILE_BYTES, left = region->run_bytes - skipped;
    uint32_t bytes = left < QS_TILE_BYTES ? (uint32_t)left : (uint32_t)QS_TILE_BYTES;
    uint32_t rest = bytes % QS_CHUNK_BYTES;
    struct qs_tile_loads loads;
    QS_UNROLL
    for (uint32_t i = 0; i < QS_LOADS_PER_THREAD; i++) {
        uint32_t offset = (i * QS_THREADS + thread) * QS_CHUNK_BYTES;
        loads.at[i] = region->base + skipped + offset;
        loads.bytes[i] = offset < bytes - rest ? QS_CHUNK_BYTES : 0;
    }
    loads.at[QS_LOADS_PER_THREAD] = region->base + skipped + (bytes - rest);
    loads.bytes[QS_LOADS_PER_THREAD] = thread ? 0 : rest;
    return loads;
}

/* With `filler` in each word that is not loaded. */
QS_INLINE struct qs_tile qs_load_tile(struct qs_tile_loads loads, uint32_t filler)
{
    struct qs_tile loaded;
    struct qs_chunk missing = {{filler, filler, filler, filler}};
    QS_UNROLL
    for (uint32_t i = 0; i < QS_LOADS_PER_THREAD; i++) {
        loaded.chunks[i] = missing;
        if (loads.bytes[i])
            loaded.chunks[i] = qs_load_chunk(loads.at[i]);
    }
    loaded.chunks[QS_LOADS_PER_THREAD] = missing;
    QS_UNROLL
    for (uint32_t i = 0; i < 3; i++)
        if (i * sizeof filler < loads.bytes[QS_LOADS_PER_THREAD])
            loaded.chunks[QS_LOADS_PER_THREAD].word[i] =
                qs_load_word(loads.at[QS_LOADS_PER_THREAD] + i * sizeof filler);
    return loaded;
}

QS_INLINE bool qs_even_tile_has_nonfinite(const struct qs_region *region, struct qs_reach reach,
                                          uint32_t tile, uint32_t thread)
{
    struct qs_tile loaded = qs_load_tile(qs_find_even_tile(region, reach, tile, thread), 0);
    return qs_chunks_have_nonfinite(&region->codes, loaded.chunks, QS_CHUNKS_PER_THREAD);
}

QS_INLINE bool qs_strided_tile_has_nonfinite(const struct qs_region *region, struct qs_reach reach,
                                             uint32_t tile, uint32_t thread)
{
    struct qs_chunk chunks[QS_LOADS_PER_THREAD] = {{{0}}};
    uint32_t partial = 0; /* a bit per load that is less than a chunk */
    struct qs_span spans[QS_LOADS_PER_THREAD];
    qs_find_spans(region, reach, tile, thread, spans, QS_LOADS_PER_THREAD);
    QS_UNROLL
    for (uint32_t i = 0; i < QS_LOADS_PER_THREAD; i++) {
        struct qs_span span = spans[i];
        if (span.end - span.begin == QS_CHUNK_BYTES)
            chunks[i] = qs_load_chunk(span.begin);
        else if (span.begin < span.end)
            partial |= 1U << i;
    }
    bool bad = false;
    QS_ROLLED
    for (; partial; partial &= partial - 1) {
        uint32_t load = qs_bits_set(~partial & (partial - 1));
        struct qs_span span = qs_tile_span(region, reach, tile, load * QS_THREADS + thread);
        bad |= qs_chunk_has_nonfinite(&region->codes,
                                      qs_load_part(span.begin, (int)(span.end - span.begin)));
    }
    return bad || qs_chunks_have_nonfinite(&region->codes, chunks, QS_LOADS_PER_THREAD);
}

/* Shares count tiles from the tensor's end, which its producer wrote last and is the likeliest to
 * be still in L2. */
QS_INLINE uint32_t qs_tile_of(const struct qs_region *region, uint32_t item)
{
    return region->tiles - 1 - item;
}

/* The first tiles of a share, which must be whole, with all their loads in flight at once. */
QS_INLINE bool qs_whole_tiles_have_nonfinite(const struct qs_region *region, struct qs_share share,
                                             uint32_t thread)
{
    struct qs_chunk chunks[QS_TILES_IN_FLIGHT][QS_LOADS_PER_THREAD];
    qs_wait_for_op();
    QS_UNROLL
    for (uint32_t i = 0; i < QS_TILES_IN_FLIGHT; i++) {
        uint64_t first =
            (uint64_t)qs_tile_of(region, share.first + i * share.step) * QS_TILE_CHUNKS;
        QS_UNROLL
        for (uint64_t load = 0; load < QS_LOADS_PER_THREAD; load++)
            chunks[i][load] =
                qs_load_chunk(region->base + (first + load * QS_THREADS + thread) * QS_CHUNK_BYTES);
    }
    bool bad = false;
    QS_UNROLL
    for (int i = 0; i < QS_TILES_IN_FLIGHT; i++)
        bad |= qs_chunks_have_nonfinite(&region->codes, chunks[i], QS_LOADS_PER_THREAD);
    return bad;
}

QS_INLINE bool qs_takes_whole_tiles(const struct qs_region *region, uint64_t bytes,
                                    struct qs_share share)
{
    return share.first + (QS_TILES_IN_FLIGHT - 1) * share.step < share.end &&
           qs_tile_of(region, share.first) < bytes / QS_TILE_BYTES;
}

/* Whether this thread meets a non-finite value. It may load other elements than it would count, and
 * the rest of a word that the reach ends in. `is_even` may be true if the region has `even_rows`,
 * and a constant there leaves out the other case's code. */
QS_INLINE bool qs_share_has_nonfinite(const struct qs_region *region, bool is_even,
                                      struct qs_reach reach, struct qs_share share)
{
    bool bad = false;
    QS_ROLLED
    while (share.first < share.end) {
        uint32_t tile = qs_tile_of(region, share.first);
        bool takes_several = region->flat && qs_takes_whole_tiles(region, reach.run_bytes, share);
        QS_FOR_THREADS (thread)
            bad |= takes_several ? qs_whole_tiles_have_nonfinite(region, share, thread)
                   : is_even     ? qs_even_tile_has_nonfinite(region, reach, tile, thread)
                                 : qs_strided_tile_has_nonfinite(region, reach, tile, thread);
        share.first += (takes_several ? QS_TILES_IN_FLIGHT : 1) * share.step;
    }
    return bad;
}

/* Run by one whole block, behind a barrier. Out of line, a kernel's argument is read like global
 * memory, which for each tile would take a quarter of the time. */
QS_COLD bool qs_uneven_share_has_nonfinite(const struct qs_region *region, struct qs_reach reach,
                                           struct qs_share share)
{
    QS_IN_BLOCK struct qs_region own;
    if (qs_leads_block())
        own = *region;
    qs_wait_for_block();
    return qs_share_has_nonfinite(&own, false, reach, share);
}
