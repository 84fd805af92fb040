/* One block's share of a job: the entry point of both executors. No block waits for another. Each
 * takes a ticket when it is done, and the last one judges. */
#pragma once

#include "judge.h"
#include "weights.h"

/* A ticket counts arrivals in its low half and dirty arrivals in its high half, so that the clean
 * path needs one atomic and no fence. */
enum { QS_DIRTY_ARRIVAL = 1 << 16, QS_MAX_BLOCKS = QS_DIRTY_ARRIVAL - 2 };

/* True for the last of `expected` arrivals, whose `dirty` then speaks for all. */
QS_INLINE bool qs_arrive_last(uint32_t *ticket, uint32_t expected, bool *dirty)
{
    if (expected == 1)
        return true;
    uint32_t earlier = qs_add32(ticket, *dirty ? QS_DIRTY_ARRIVAL + 1 : 1);
    if (earlier % QS_DIRTY_ARRIVAL + 1 != expected)
        return false;
    *ticket = 0;
    *dirty |= earlier >= QS_DIRTY_ARRIVAL;
    return true;
}

QS_COLD void qs_open_run(const struct qs_job *job, bool dirty)
{
    struct qs_site_memory *site = &job->header.memory->sites[job->header.site];
    qs_remember_weight(job, site);
    qs_origin_note_run(job, site, dirty);
    site->scan_whole = false;
    qs_add64(&site->runs, 1);
    job->header.scratch->inputs_dirty = dirty;
    qs_fence();
}

QS_INLINE void qs_finish_block(const struct qs_job *job, uint32_t blocks, bool dirty)
{
    const struct qs_job_header *header = &job->header;
    if (header->opens) {
        if (!qs_arrive_last(&header->scratch->opening_ticket, blocks, &dirty))
            return;
        qs_open_run(job, dirty);
    }
    if (header->closers &&
        !qs_arrive_last(&header->scratch->closing_ticket, header->closers, &dirty))
        return;
    QS_FOR_OPERANDS (i, header->sampled)
        header->scratch->swept[i] = 0;
    if (dirty)
        qs_judge(job);
}

QS_INLINE void qs_run_block(const struct qs_job *job, uint32_t block, uint32_t blocks)
{
    const struct qs_job_header *header = &job->header;
    bool doubt = header->opens && header->sampled && qs_lane_distrusts_weight(job);
    bool dirty = false;

    /* Tiles are dealt round the blocks across operands, so small ones are scanned in parallel. */
    uint32_t first = block;
    QS_FOR_OPERANDS (i, header->scanned) {
        const struct qs_operand *operand = &job->operands[i];
        uint32_t tiles = operand->region.tiles;
        if (first < tiles && (!operand->gate || *operand->gate != 0))
            dirty |=
                qs_scan_tiles(&operand->region, first, tiles, blocks, &header->scratch->tallies[i]);
        if (header->opens || header->scanned >> i > 1)
            first = (first + blocks - tiles % blocks) % blocks;
    }
    if (header->opens && header->sampled)
        doubt = qs_any_in_block(doubt | qs_probe_weights(job, first, blocks));

    dirty = qs_any_in_block(dirty);
    /* Before an op is blamed for a bad output, the weights behind it are ruled out. */
    if (dirty && !header->opens && header->sampled)
        doubt = qs_any_in_block(!QS_SHARED(header->scratch->inputs_dirty));
    if (doubt)
        dirty |= qs_any_in_block(qs_sweep_weights(job));

    if (qs_leads_block())
        qs_finish_block(job, blocks, dirty);
}
