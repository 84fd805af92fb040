/* Sampled weights. A run scans a rolling share of each. If the share is bad or the weight has
 * changed, the same run scans all of it, and the blocks that have noticed share that work. While
 * it stays bad, most runs only confirm that, and repeat what was counted. */
#pragma once

#include "device/checks/non_finite/bad_weights.h"
#include "device/checks/non_finite/count.h"

enum { QS_TILES_PER_CLAIM = 8 };

/* While a fault lasts, so often a run is counted all the same, which finds NaN in other places. */
enum { QS_RUNS_PER_RECOUNT = 64 };

QS_INLINE bool qs_recounts(const struct qs_job *job)
{
    return (QS_SHARED(qs_site(job)->runs) + job->header.site) % QS_RUNS_PER_RECOUNT == 0;
}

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

/* Whether this thread sees that the weight is not what it was a run ago. */
QS_INLINE bool qs_weight_has_changed(const struct qs_job *job)
{
    bool has_changed = false;
    QS_FOR_THREADS (thread) {
        if (thread < QS_WEIGHT_SAMPLES && job->header.samples[0])
            has_changed |= *job->header.samples[thread] != QS_SHARED(qs_site(job)->samples[thread]);
    }
    return has_changed;
}

/* A weight that is new, held NaN or has changed cannot be sampled: its address may have been
 * reused, or it may be an activation passed in the weight's place. Returns whether this thread has
 * seen that. */
QS_INLINE bool qs_needs_whole_scan(const struct qs_job *job, uint32_t runs)
{
    bool was_nonfinite = QS_SHARED(qs_site(job)->scan_whole);
    return (runs == 0) | was_nonfinite | qs_weight_has_changed(job);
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

QS_INLINE struct qs_share qs_claimed_tiles(const struct qs_region *region, uint32_t first)
{
    struct qs_share share = {first, qs_least(first + QS_TILES_PER_CLAIM, region->tiles), 1};
    return share;
}

/* A barrier. */
QS_COLD bool qs_claim_is_bad(const struct qs_region *region, uint32_t first)
{
    return qs_any_in_block(qs_share_has_nonfinite(region, region->even_rows, qs_whole(region),
                                                  qs_claimed_tiles(region, first)));
}

/* A barrier. The sampled weights that were bad a run ago, or none unless they all still are. */
QS_INLINE uint32_t qs_weights_still_bad(const struct qs_job *job)
{
    uint32_t operands = 0, runs = (uint32_t)QS_SHARED(qs_site(job)->runs);
    if (qs_any_in_block(qs_weight_has_changed(job) || qs_recounts(job)))
        return 0;
    QS_FOR_OPERANDS (i, job->header.sampled) {
        struct qs_bad_weight *entry = qs_bad_weight_of(job, i, false);
        if (qs_any_in_block(!runs || !entry || entry->run != runs ||
                            entry->commands != qs_commands(job)))
            continue;
        if (!qs_claim_is_bad(&job->operands[i].region, qs_from_leader(QS_SHARED(entry->tile))))
            return 0;
        operands |= 1U << i;
    }
    return operands;
}

/* Tiles are claimed, so each is counted once however many blocks join in, and none waits. */
QS_COLD void qs_sweep_weights(const struct qs_job *job)
{
    uint32_t still_bad = qs_weights_still_bad(job);
    QS_FOR_OPERANDS (i, qs_leads_block() ? still_bad : 0)
        qs_repeat_tally(job, i);
    QS_FOR_OPERANDS (i, still_bad ? 0 : job->header.sampled) {
        const struct qs_region *region = &job->operands[i].region;
        uint32_t first;
        while ((first = qs_claim(&job->header.scratch->swept[i], QS_TILES_PER_CLAIM)) <
               region->tiles) {
            if (!qs_claim_is_bad(region, first))
                continue;
            qs_count_share(job, i, qs_claimed_tiles(region, first), QS_ALL_ROW_CLASSES);
            struct qs_bad_weight *entry = qs_leads_block() ? qs_bad_weight_of(job, i, true) : NULL;
            if (entry)
                QS_SHARED(entry->tile) = first;
        }
    }
    qs_fence();
    qs_wait_for_block();
}
