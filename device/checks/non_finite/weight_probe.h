/* Scans a weight's rolling share off the graph's critical path. No op waits for it, so the memory
 * may no longer be the weight's. It therefore reports nothing, and only asks the site's next run to
 * scan the weight whole. */
#pragma once

#include "device/checks/non_finite/weights.h"

struct qs_weight_probe {
    struct qs_region weight; /* flat */
    struct qs_site_memory *site;
};

/* A block takes one tile. The run whose share this is has ended. */
QS_INLINE void qs_weight_probe_block(const struct qs_weight_probe *weight_probe, uint32_t block)
{
    const struct qs_region *weight = &weight_probe->weight;
    struct qs_share share = {block, weight->tiles, qs_window_tiles(weight)};
    share = qs_window_share(weight, (uint32_t)QS_SHARED(weight_probe->site->runs) - 1, share);
    if (share.first >= share.end)
        return;
    uint32_t tile = qs_tile_of(weight, share.first);
    QS_FOR_THREADS (thread) {
        if (qs_flat_tile_has_nonfinite(weight, qs_whole(weight), tile, thread))
            QS_SHARED(weight_probe->site->scan_whole) = true;
    }
}
