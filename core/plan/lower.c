/* Lowers an operand to the region, or the cache, that the checks walk. */
#include "core/plan/lower.h"

#include "device/common/rows.h"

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

/* An axis that continues the one before it in memory lengthens that one. False if there are more
 * runs than a region can number. */
static bool merge_axes(const struct qs_view *view, struct qs_region *region)
{
    region->run_bytes = region->codes.bytes;
    for (int i = 0; i < region->stored_rank; i++) {
        uint64_t extent = view->shape[region->memory_order[i]];
        int64_t stride = view->stride[region->memory_order[i]] * region->codes.bytes;
        int last = region->outer_rank - 1;
        if (last < 0 && stride == (int64_t)region->run_bytes) {
            region->run_bytes *= extent;
            continue;
        }
        if (__builtin_mul_overflow(region->runs, extent, &region->runs) || region->runs > INT32_MAX)
            return false;
        if (last >= 0 && stride == region->outer_stride[last] * region->outer_extent[last]) {
            region->outer_extent[last] *= (uint32_t)extent;
        } else {
            region->outer_extent[last + 1] = (uint32_t)extent;
            region->outer_stride[last + 1] = stride;
            region->outer_rank++;
        }
    }
    return true;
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

/* What follows a run's whole chunks is loaded in words, by one thread for each run of the tile. A
 * run that is shorter than a chunk need not start on one. */
static bool has_even_rows(const struct qs_region *region)
{
    uint64_t starts = (uintptr_t)region->base | region->outer_stride[0];
    uint64_t runs = qs_least(region->runs, QS_TILE_CHUNKS >> region->tile_width_log2);
    if (region->outer_rank > 1 || (starts | region->run_bytes) % sizeof(uint32_t))
        return false;
    return (starts % QS_CHUNK_BYTES == 0 || region->run_bytes < QS_CHUNK_BYTES) &&
           (region->run_bytes % QS_CHUNK_BYTES == 0 || runs <= QS_THREADS);
}

static bool cut_into_tiles(struct qs_region *region)
{
    uint64_t chunks = chunks_per_run(region);
    uint64_t width = region->outer_rank ? 1 : QS_TILE_CHUNKS;
    while (width < chunks && width < QS_TILE_CHUNKS)
        width *= 2;
    /* Threads past the end of a run load nothing. Narrower tiles leave fewer of them idle. */
    while (region->outer_rank && width > 32 && qs_divide_up(chunks, width) * width > chunks * 9 / 8)
        width /= 2;

    uint64_t across = qs_divide_up(chunks, width);
    uint64_t tiles = across * qs_divide_up(region->runs, QS_TILE_CHUNKS / width);
    region->tile_width_log2 = (uint8_t)__builtin_ctzll(width);
    region->tiles_across = (uint32_t)across;
    region->tiles = (uint32_t)tiles;
    region->flat = region->outer_rank == 0 && (uintptr_t)region->base % QS_CHUNK_BYTES == 0;
    region->even_rows = has_even_rows(region);
    return across <= INT32_MAX && tiles <= INT32_MAX;
}

static enum qs_outcome lower_region(const struct qs_view *view, struct qs_region *region)
{
    *region = (struct qs_region){.base = view->data,
                                 .codes = qs_codes_of(view->format),
                                 .layout = view->layout,
                                 .runs = 1,
                                 .outer_extent = {1},
                                 .copies = 1};
    if (view->layout == QS_STRIDED) {
        order_axes(view, region);
        if (!merge_axes(view, region))
            return QS_OVER_LIMIT;
    } else {
        /* One run, padding included: a hit in the padding is dropped when it is located. */
        region->run_bytes = qs_view_extent(view).end;
    }
    return cut_into_tiles(region) ? QS_CHECKED : QS_OVER_LIMIT;
}

int64_t qs_page_size(const struct qs_call_operand *cache)
{
    return cache->token_axis ? cache->view.shape[cache->token_axis] : 1;
}

static enum qs_outcome lower_cache(const struct qs_call_operand *operand, uint64_t rows,
                                   struct qs_cache *cache)
{
    const struct qs_view *view = &operand->view;
    *cache = (struct qs_cache){.base = view->data, .codes = qs_codes_of(view->format)};
    int64_t bytes = cache->codes.bytes;
    int last = view->rank - 1;
    bool in_chunks = last != operand->token_axis && view->stride[last] == 1 &&
                     view->shape[last] * bytes % QS_CHUNK_BYTES == 0 &&
                     (uintptr_t)view->data % QS_CHUNK_BYTES == 0;
    for (int axis = 0; axis <= last; axis++) {
        cache->stride[axis] = view->stride[axis] * bytes;
        in_chunks &=
            axis == last || view->shape[axis] == 1 || cache->stride[axis] % QS_CHUNK_BYTES == 0;
    }
    int64_t page_elements = qs_view_elements(view) / view->shape[0];
    if (page_elements > INT32_MAX)
        return QS_OVER_LIMIT;
    cache->page_size = (uint32_t)qs_page_size(operand);
    cache->unit_elements = in_chunks ? QS_CHUNK_BYTES / bytes : 1;
    cache->units = (uint32_t)page_elements / cache->page_size / cache->unit_elements;
    return rows * cache->units <= INT32_MAX ? QS_CHECKED : QS_OVER_LIMIT;
}

static uint64_t row_span(const struct qs_operand *operand, uint64_t rows)
{
    const struct qs_region *region = &operand->region;
    uint64_t bytes = qs_row_width(operand, rows) * region->codes.bytes;
    if (!region->row_major || bytes * rows != region->run_bytes * region->runs)
        return 0;
    if (region->outer_rank == 0)
        return bytes;
    return bytes % region->run_bytes ? 0 : bytes / region->run_bytes;
}

void qs_lower_label(const struct qs_call_operand *from, struct qs_operand *to)
{
    const struct qs_view *view = &from->view;
    to->gate = from->gate;
    to->label = (struct qs_label){from->name, from->role, view->format};
    to->shape =
        (struct qs_shape){.rank = (uint8_t)view->rank,
                          .token_axis = from->has_token_axis ? from->token_axis : QS_NO_AXIS};
    for (int axis = 0; axis < view->rank; axis++)
        to->shape.extent[axis] = view->shape[axis];
    to->row_span = 0;
}

enum qs_outcome qs_lower(const struct qs_call_operand *from, uint64_t rows, struct qs_operand *to)
{
    const struct qs_view *view = &from->view;
    qs_lower_label(from, to);
    if ((uintptr_t)view->data % qs_element_bytes(view->format))
        return QS_BAD_LAYOUT;
    if (from->is_cache)
        return lower_cache(from, rows, &to->cache);
    enum qs_outcome outcome = lower_region(view, &to->region);
    if (outcome == QS_CHECKED)
        to->row_span = row_span(to, rows);
    return outcome;
}

bool qs_is_overwritten(const struct qs_call *call, const struct qs_view *view)
{
    struct qs_extent read = qs_view_extent(view);
    for (int i = 0; i < call->count; i++) {
        const struct qs_view *output = &call->operands[i].view;
        if (!call->operands[i].written || call->operands[i].is_cache || !qs_is_present(output))
            continue;
        struct qs_extent written = qs_view_extent(output);
        int64_t distance = (intptr_t)output->data - (intptr_t)view->data;
        if (read.begin < distance + written.end && distance + written.begin < read.end)
            return true;
    }
    return false;
}
