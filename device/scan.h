/* The non-finite scan of one tile. The clean path only loads and tests whole chunks; counting and
 * locating happen out of line. No byte outside the region's runs is ever loaded. */
#pragma once

#include "region.h"

/* Indexed by QS_NAN and QS_INF. All zeros is an empty tally. */
struct qs_tally {
    uint64_t count[2];
    uint64_t first_inverted[2]; /* ~index, so that a maximum finds the lowest */
};

/* Where a tile starts. */
struct qs_corner {
    const uint8_t *plane;
    uint64_t plane_index, row, chunk;
};

/* One load's share of a run: a whole aligned chunk, part of one at either end, or nothing. */
struct qs_span {
    const uint8_t *run, *begin, *end;
    uint64_t row;
};

QS_INLINE struct qs_corner qs_tile_corner(const struct qs_region *region, uint32_t tile)
{
    struct qs_corner corner = {region->base, 0, 0, (uint64_t)tile * QS_TILE_CHUNKS};
    if (region->outer_rank == 0)
        return corner;

    uint32_t band = tile / region->tiles_across;
    uint32_t plane = band / region->tiles_down;
    corner.chunk = (uint64_t)(tile - band * region->tiles_across) << region->tile_width_log2;
    corner.row =
        (uint64_t)(band - plane * region->tiles_down) * (QS_TILE_CHUNKS >> region->tile_width_log2);
    corner.plane_index = plane;
    for (int i = 1; i < region->outer_rank; i++) {
        uint32_t extent = (uint32_t)region->outer_extent[i];
        corner.plane += plane % extent * region->outer_stride[i];
        plane /= extent;
    }
    return corner;
}

QS_INLINE struct qs_span qs_tile_span(const struct qs_region *region,
                                      const struct qs_corner *corner, uint32_t slot)
{
    struct qs_span span;
    span.row = corner->row + (slot >> region->tile_width_log2);
    span.run = corner->plane + (int64_t)span.row * region->outer_stride[0];

    uint64_t chunk = corner->chunk + (slot & ((1U << region->tile_width_log2) - 1));
    int64_t begin = (int64_t)(chunk * QS_CHUNK_BYTES - (uintptr_t)span.run % QS_CHUNK_BYTES);
    int64_t end = begin + QS_CHUNK_BYTES;
    int64_t limit = span.row < region->outer_extent[0] ? (int64_t)region->run_bytes : 0;
    span.begin = span.run + (begin < 0 ? 0 : begin);
    span.end = span.run + (end > limit ? limit : end);
    return span;
}

/* Looks at each of a lane's elements in the tile. */
QS_COLD void qs_count_lane(const struct qs_region *region, uint32_t tile, uint32_t lane,
                           struct qs_tally *tally)
{
    const struct qs_codes codes = region->codes;
    const uint32_t shift = codes.bytes / 2;
    struct qs_corner corner = qs_tile_corner(region, tile);
    for (uint32_t slot = lane; slot < QS_TILE_CHUNKS; slot += QS_LANES) {
        struct qs_span span = qs_tile_span(region, &corner, slot);
        uint64_t run_start =
            (corner.plane_index * region->outer_extent[0] + span.row) * region->run_bytes;
        for (const uint8_t *at = span.begin; at < span.end; at += codes.bytes) {
            enum qs_class found = qs_classify(&codes, qs_load_code(&codes, at));
            if (found == QS_FINITE)
                continue;
            uint64_t index = qs_logical_index(region, (run_start + (at - span.run)) >> shift);
            if (index == QS_PADDING)
                continue;
            tally->count[found] += region->copies;
            if (~index > tally->first_inverted[found])
                tally->first_inverted[found] = ~index;
        }
    }
}

/* False only if all of the lane's elements in the tile are finite. */
QS_INLINE bool qs_lane_is_suspect(const struct qs_region *region, uint32_t tile, uint32_t lane)
{
    struct qs_chunk chunks[QS_LOADS_PER_LANE] = {{{0}}};
    bool suspect = false;
    uint64_t offset = (uint64_t)tile * QS_TILE_BYTES;
    if (region->outer_rank == 0 && (uintptr_t)region->base % QS_CHUNK_BYTES == 0 &&
        offset + QS_TILE_BYTES <= region->run_bytes) {
        QS_UNROLL
        for (size_t i = 0; i < QS_LOADS_PER_LANE; i++)
            chunks[i] =
                qs_load_chunk(region->base + offset + (i * QS_LANES + lane) * QS_CHUNK_BYTES);
    } else {
        struct qs_corner corner = qs_tile_corner(region, tile);
        QS_UNROLL
        for (uint32_t i = 0; i < QS_LOADS_PER_LANE; i++) {
            struct qs_span span = qs_tile_span(region, &corner, i * QS_LANES + lane);
            if (span.end - span.begin == QS_CHUNK_BYTES)
                chunks[i] = qs_load_chunk(span.begin);
            else
                suspect |= span.begin < span.end;
        }
    }
    QS_UNROLL
    for (int i = 0; i < QS_LOADS_PER_LANE; i++)
        suspect |= qs_chunk_is_dirty(&region->codes, chunks[i]);
    return suspect;
}

QS_COLD bool qs_merge_tally(struct qs_tally *total, const struct qs_tally *share)
{
    for (int found = QS_NAN; found <= QS_INF; found++) {
        uint64_t count = share->count[found];
        uint64_t first_inverted = share->first_inverted[found];
        if (qs_reduce_warp(&count, &first_inverted) && count && total) {
            qs_add64(&total->count[found], count);
            qs_raise64(&total->first_inverted[found], first_inverted);
        }
    }
    qs_fence();
    return share->count[QS_NAN] || share->count[QS_INF];
}

/* Scans tiles first, first + step, ... below `end`, and adds what it finds to `total` unless that
 * is null. Returns whether this lane found anything. Tile numbers count from the tensor's end,
 * which its producer wrote last and is the likeliest to be still in L2. */
QS_INLINE bool qs_scan_tiles(const struct qs_region *region, uint32_t first, uint32_t end,
                             uint32_t step, struct qs_tally *total)
{
    struct qs_tally share;
    bool counted = false;
    for (uint32_t i = first; i < end; i += step) {
        uint32_t tile = region->tiles - 1 - i;
        QS_FOR_LANES (lane) {
            if (!qs_lane_is_suspect(region, tile, lane))
                continue;
            if (!counted)
                memset(&share, 0, sizeof share);
            counted = true;
            qs_count_lane(region, tile, lane, &share);
        }
    }
    if (!qs_any_in_warp(counted && (share.count[QS_NAN] || share.count[QS_INF])))
        return false;
    if (!counted)
        memset(&share, 0, sizeof share);
    return qs_merge_tally(total, &share);
}
