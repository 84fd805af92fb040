/* Scans the rolling shares of a graph's weights as the graph begins, where no op waits for it. A
 * "weight" may not be in place yet, so it reports nothing. It only asks the site's run to scan the
 * weight whole. */
#pragma once

#include "device/checks/non_finite/weights.h"

/* The fewest runs that keep a share of so many bytes within the limit. It is a prime, so that a
 * site that runs several times in a graph still comes to every share. */
QS_INLINE uint16_t qs_runs_per_roll(uint64_t bytes, uint64_t limit)
{
    const uint16_t primes[] = {31, 61, 127, 251, 509, 1021, 2039, 4093, 8191, 16381};
    uint32_t i = 0;
    while (i + 1 < sizeof primes / sizeof *primes && bytes > primes[i] * limit)
        i++;
    return primes[i];
}

enum { QS_PROBED_WEIGHTS = 160 };

/* A weight is flat, and ends on a word. */
struct qs_probed_weight {
    const uint8_t *base;
    uint64_t bytes;
    struct qs_site_memory *site;
    struct qs_codes codes;
    uint32_t runs_per_roll;
};

struct qs_weight_probe {
    uint32_t count, blocks_for_each;
    struct qs_probed_weight weights[QS_PROBED_WEIGHTS];
};

QS_INLINE void qs_weight_probe_block(const struct qs_weight_probe *probe, uint32_t block)
{
    const struct qs_probed_weight *weight = &probe->weights[block % probe->count];
    struct qs_region region;
    region.base = weight->base;
    region.run_bytes = weight->bytes;
    region.codes = weight->codes;
    region.tiles = (uint32_t)qs_divide_up(weight->bytes, QS_TILE_BYTES);
    region.runs = 1;
    region.outer_rank = 0;
    region.outer_stride[0] = 0;
    region.tile_width_log2 = (uint8_t)qs_bits_set(QS_TILE_CHUNKS - 1);
    region.flat = true;
    struct qs_share share = {block / probe->count, region.tiles, probe->blocks_for_each};
    share = qs_window_share(share, (uint32_t)QS_SHARED(weight->site->runs), weight->runs_per_roll);
    if (qs_share_has_nonfinite(&region, true, qs_whole(&region), share))
        QS_SHARED(weight->site->scan_whole) = true;
}
