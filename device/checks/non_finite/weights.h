/* Sampled weights. A run scans a rolling share of each. If the share is bad or the weight has
 * changed, the same run scans all of it, and the blocks that have noticed share that work. */
#pragma once

#include "device/checks/non_finite/count.h"

enum { QS_TILES_PER_CLAIM = 8 };

QS_INLINE uint32_t qs_window_tiles(uint32_t tiles, uint32_t runs_per_roll)
{
    return (tiles + runs_per_roll - 1) / runs_per_roll;
}

/* Narrows a share of all the tiles to this run's window. */
QS_INLINE struct qs_share qs_window_share(struct qs_share share, uint32_t runs,
                                          uint32_t runs_per_roll)
{
    uint32_t tiles = qs_window_tiles(share.end, runs_per_roll);
    uint32_t start = runs % runs_per_roll * tiles;
    share.first += start;
    share.end = qs_least(start + tiles, share.end);
    return share;
}

/* A weight that is new, held NaN, or is not what it was a run ago cannot be sampled: its address
 * may have been reused, or it may be an activation passed in the weight's place. Returns whether
 * this thread has seen that. */
QS_INLINE bool qs_needs_whole_scan(const struct qs_job *job, uint32_t runs)
{
    struct qs_site_memory *site = qs_site(job);
    bool was_nonfinite = QS_SHARED(site->scan_whole), has_changed = false;
    QS_FOR_THREADS (thread) {
        if (thread < QS_WEIGHT_SAMPLES && job->header.samples[0])
            has_changed |= *job->header.samples[thread] != QS_SHARED(site->samples[thread]);
    }
    return (runs == 0) | was_nonfinite | has_changed;
}

QS_INLINE void qs_remember_weight(const struct qs_job *job)
{
    struct qs_site_memory *site = qs_site(job);
    if (!job->header.weights || !job->header.samples[0])
        return;
    uint8_t now[QS_WEIGHT_SAMPLES];
    bool changed = false;
    QS_UNROLL
    for (int i = 0; i < QS_WEIGHT_SAMPLES; i++) {
        now[i] = *job->header.samples[i];
        changed |= now[i] != site->samples[i];
    }
    memcpy(site->samples, now, sizeof now);
    if (!changed || qs_this_run(job) == 1)
        return;
    site->weight_is_volatile =
        site->changed_run && (uint32_t)qs_this_run(job) - site->changed_run <= 2;
    site->changed_run = (uint32_t)qs_this_run(job);
    /* Otherwise the check for drift does this, which sees more changes. */
    if (!site->weight_is_volatile && !job->header.watched.watch)
        qs_restart_schedules(job);
}

/* Tiles are claimed, so each is counted once however many blocks join in, and none waits. */
QS_COLD void qs_sweep_weights(const struct qs_job *job)
{
    QS_FOR_OPERANDS (i, job->header.sampled) {
        const struct qs_region *region = &job->operands[i].region;
        for (;;) {
            uint32_t first = qs_claim(&job->header.scratch->swept[i], QS_TILES_PER_CLAIM);
            if (first >= region->tiles)
                break;
            struct qs_share share = {first, qs_least(first + QS_TILES_PER_CLAIM, region->tiles), 1};
            if (qs_any_in_block(
                    qs_share_has_nonfinite(region, region->even_rows, qs_whole(region), share)))
                qs_count_share(job, i, share, QS_ALL_ROW_CLASSES);
        }
    }
    qs_fence();
    qs_wait_for_block();
}
