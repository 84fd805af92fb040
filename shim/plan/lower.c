/* Lowers a view to the region that the scan walks. */
#include "plan/lower.h"

static struct qs_codes codes_of(enum qs_format format)
{
    const struct qs_format_info *info = &qs_formats[format];
    uint32_t lowest = UINT32_MAX / (UINT32_MAX >> (32 - info->bits));
    return (struct qs_codes){info->special * lowest, lowest, info->payload, info->bits / 8};
}

/* Axes of one element, and broadcast axes, take no part in the walk. */
static void order_axes(const struct qs_view *view, struct qs_region *region)
{
    region->row_major = true;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        if (view->shape[axis] == 1)
            continue;
        if (view->stride[axis] == 0) {
            region->copies *= view->shape[axis];
            region->row_major = false;
            continue;
        }
        int at = region->stored_rank++;
        for (; at && llabs(view->stride[region->memory_order[at - 1]]) > llabs(view->stride[axis]);
             at--) {
            region->memory_order[at] = region->memory_order[at - 1];
            region->row_major = false;
        }
        region->memory_order[at] = (uint8_t)axis;
    }
}

/* An axis that continues the one before it in memory lengthens that one. */
static void merge_axes(const struct qs_view *view, struct qs_region *region)
{
    region->run_bytes = region->codes.bytes;
    for (int i = 0; i < region->stored_rank; i++) {
        uint64_t extent = view->shape[region->memory_order[i]];
        int64_t stride = view->stride[region->memory_order[i]] * region->codes.bytes;
        int last = region->outer_rank - 1;
        if (last < 0 && stride == (int64_t)region->run_bytes) {
            region->run_bytes *= extent;
        } else if (last >= 0 &&
                   stride == region->outer_stride[last] * (int64_t)region->outer_extent[last]) {
            region->outer_extent[last] *= extent;
        } else {
            region->outer_extent[last + 1] = extent;
            region->outer_stride[last + 1] = stride;
            region->outer_rank++;
        }
    }
}

/* How many aligned chunks the worst-placed run touches. */
static uint64_t chunks_per_run(const struct qs_region *region)
{
    uint64_t lead = (uintptr_t)region->base % QS_CHUNK_BYTES;
    for (int i = 0; i < region->outer_rank; i++)
        if (region->outer_stride[i] % QS_CHUNK_BYTES)
            lead = QS_CHUNK_BYTES - region->codes.bytes;
    return qs_divide_up(lead + region->run_bytes, QS_CHUNK_BYTES);
}

static bool cut_into_tiles(struct qs_region *region)
{
    uint64_t chunks = chunks_per_run(region);
    uint64_t width = region->outer_rank ? 1 : QS_TILE_CHUNKS;
    while (width < chunks && width < QS_TILE_CHUNKS)
        width *= 2;
    /* Lanes past the end of a run load nothing. Narrower tiles leave fewer of them idle. */
    while (region->outer_rank && width > 32 && qs_divide_up(chunks, width) * width > chunks * 9 / 8)
        width /= 2;

    uint64_t across = qs_divide_up(chunks, width);
    uint64_t down = qs_divide_up(region->outer_extent[0], QS_TILE_CHUNKS / width);
    uint64_t tiles = across * down;
    for (int i = 1; i < region->outer_rank; i++)
        if (__builtin_mul_overflow(tiles, region->outer_extent[i], &tiles))
            return false;
    region->tile_width_log2 = (uint8_t)__builtin_ctzll(width);
    region->tiles_across = (uint32_t)across;
    region->tiles_down = (uint32_t)down;
    region->tiles = (uint32_t)tiles;
    return tiles <= INT32_MAX;
}

enum qs_outcome qs_lower(const struct qs_view *view, struct qs_region *region)
{
    *region = (struct qs_region){.base = view->data,
                                 .codes = codes_of(view->format),
                                 .layout = view->layout,
                                 .rank = (uint8_t)view->rank,
                                 .outer_extent = {1},
                                 .copies = 1};
    if ((uintptr_t)view->data % region->codes.bytes)
        return QS_BAD_LAYOUT;
    for (int axis = 0; axis < view->rank; axis++)
        region->shape[axis] = view->shape[axis];

    if (view->layout == QS_STRIDED) {
        order_axes(view, region);
        merge_axes(view, region);
    } else {
        /* One run, padding included: a hit in the padding is dropped when it is located. */
        region->run_bytes = qs_view_extent(view).end;
    }
    return cut_into_tiles(region) ? QS_CHECKED : QS_OVER_LIMIT;
}
