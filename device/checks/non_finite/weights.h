/* Sampled weights. A run scans a rolling share of each. If the share is bad or the weight has
 * changed, the same run scans all of it, and the blocks that have noticed share that work. */
#pragma once

#include "device/checks/non_finite/count.h"

/* What a weight probe meets is reported a run later, which makes 32 at most. */
enum { QS_RUNS_PER_ROLL = 31, QS_TILES_PER_CLAIM = 8 };

QS_INLINE uint32_t qs_window_tiles(const struct qs_region *region)
{
    return (region->tiles + QS_RUNS_PER_ROLL - 1) / QS_RUNS_PER_ROLL;
}

QS_INLINE struct qs_share qs_window_share(const struct qs_region *region, uint32_t runs,
                                          struct qs_share share)
{
    uint32_t start = runs % QS_RUNS_PER_ROLL * qs_window_tiles(region);
    uint32_t end = start + qs_window_tiles(region);
    share.first += start;
    share.end = end < share.end ? end : share.end;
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
                    qs_share_has_nonfinite(region, region->flat, qs_whole(region), share)))
                qs_count_share(job, i, share, QS_ALL_ROW_CLASSES);
        }
    }
    qs_fence();
    qs_any_in_block(false);
}
