/* Sampled weights. A run probes a rolling share of each; any doubt turns into a sweep of the whole,
 * in the same run, shared among the blocks that have the doubt. */
#pragma once

#include "job.h"

enum { QS_RUNS_PER_ROLL = 32, QS_TILES_PER_CLAIM = 8 };

QS_INLINE uint32_t qs_window_tiles(const struct qs_region *region)
{
    return (region->tiles + QS_RUNS_PER_ROLL - 1) / QS_RUNS_PER_ROLL;
}

/* A weight that is new, was dirty, or is not what it was a run ago cannot be sampled: its address
 * may have been reused, or it may be an activation passed in the weight's place. */
QS_INLINE bool qs_lane_distrusts_weight(const struct qs_job *job)
{
    struct qs_site_memory *site = &job->header.memory->sites[job->header.site];
    bool distrusts = QS_SHARED(site->runs) == 0 || QS_SHARED(site->scan_whole);
    QS_FOR_LANES (lane) {
        if (lane < QS_WEIGHT_SAMPLES && job->header.samples[lane])
            distrusts |= *job->header.samples[lane] != QS_SHARED(site->samples[lane]);
    }
    return distrusts;
}

QS_INLINE void qs_remember_weight(const struct qs_job *job, struct qs_site_memory *site)
{
    uint8_t now[QS_WEIGHT_SAMPLES];
    bool changed = false;
    QS_UNROLL
    for (int i = 0; i < QS_WEIGHT_SAMPLES; i++) {
        now[i] = job->header.samples[i] ? *job->header.samples[i] : 0;
        changed |= now[i] != QS_SHARED(site->samples[i]);
    }
    QS_UNROLL
    for (int i = 0; i < QS_WEIGHT_SAMPLES; i++)
        site->samples[i] = now[i];
    site->weight_changed = changed && QS_SHARED(site->runs) > 0;
}

/* Scans this block's part of the run's windows, without counting. */
QS_INLINE bool qs_probe_weights(const struct qs_job *job, uint32_t first, uint32_t blocks)
{
    uint32_t turn = QS_SHARED(job->header.memory->sites[job->header.site].runs) % QS_RUNS_PER_ROLL;
    turn = qs_from_leader(turn);
    bool hit = false;
    QS_FOR_OPERANDS (i, job->header.sampled) {
        const struct qs_region *region = &job->operands[i].region;
        uint32_t start = turn * qs_window_tiles(region);
        uint32_t end = start + qs_window_tiles(region);
        hit |= qs_scan_tiles(region, start + first, end < region->tiles ? end : region->tiles,
                             blocks, NULL);
    }
    return hit;
}

/* Tiles are claimed, so each is counted once however many blocks join in, and none waits. */
QS_COLD bool qs_sweep_weights(const struct qs_job *job)
{
    struct qs_scratch *scratch = job->header.scratch;
    bool dirty = false;
    QS_FOR_OPERANDS (i, job->header.sampled) {
        const struct qs_region *region = &job->operands[i].region;
        for (;;) {
            uint32_t first = qs_from_leader(
                qs_leads_block() ? qs_add32(&scratch->swept[i], QS_TILES_PER_CLAIM) : 0);
            if (first >= region->tiles)
                break;
            uint32_t end = first + QS_TILES_PER_CLAIM;
            dirty |= qs_scan_tiles(region, first, end < region->tiles ? end : region->tiles, 1,
                                   &scratch->tallies[i]);
        }
    }
    qs_fence();
    return dirty;
}
