/* The clean path of a worker: one block's share of one task.
 *
 * A check lasts as long as its chain of dependent loads, since the model's weights have evicted all
 * of its state from L2. Beside a GEMM, each load takes 2 to 4 us. So a clean task is one round of
 * loads and one atomic, and what needs other loads is another task. Until its turn, a worker reads
 * only its own site's state and the schedule, which at worst makes a sampled check due a run early
 * or late. */
#pragma once

#include "device/checks/non_finite/column.h"
#include "device/follow_up.h"

/* Those of the `wanted` reasons for the slow path that this thread finds in the site's state. */
QS_INLINE uint32_t qs_watch_site(const struct qs_job *job, uint32_t wanted)
{
    uint32_t runs = (uint32_t)QS_SHARED(qs_site(job)->runs);
    bool is_due = qs_is_due(job, runs) | job->header.checks_every_scale;
    bool is_new = wanted & QS_RESCAN_WEIGHT && qs_needs_whole_scan(job, runs);
    return wanted & ((is_new ? QS_RESCAN_WEIGHT : 0) | (is_due ? QS_WANTS_SCALE_CHECK : 0));
}

QS_INLINE bool qs_cache_has_news(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    uint32_t stored_by = QS_SHARED(header->memory->sites[header->writer].stored_by);
    return qs_kv_scales_are_new(job) || (!qs_writes_cache(&header->rows) && stored_by);
}

QS_INLINE void qs_note_bad_padding(const struct qs_job *job, uint32_t index)
{
    job->header.pass->batch.padding_is_nonfinite = true;
    qs_or32(&job->header.scratch->bad_padding, 1U << index);
    qs_fence();
}

/* A site may have learnt that its odd scales are harmless, until its next turn. */
QS_INLINE uint32_t qs_reasons_of_odd_scale(const struct qs_job *job)
{
    bool tolerates = QS_SHARED(qs_site(job)->tolerates_odd_scales);
    return QS_MET_ODD_SCALE |
           (tolerates ? qs_watch_site(job, QS_WANTS_SCALE_CHECK) : QS_WANTS_SCALE_CHECK);
}

/* The first look at an operand that is flat and has even rows, as most are. It works out its
 * addresses before it waits for the op. Returns whether this thread meets a non-finite value. */
QS_INLINE bool qs_look_at_flat_operand(const struct qs_job *job, uint32_t index,
                                       struct qs_share share, uint32_t *reasons)
{
    const struct qs_region *region = &job->operands[index].region;
    bool holds_scales = job->header.every_run_scales >> index & 1, bad = false, is_odd = false;
    QS_ROLLED
    while (share.first < share.end) {
        bool takes_several =
            !holds_scales && qs_takes_whole_tiles(region, region->run_bytes, share);
        QS_FOR_THREADS (thread) {
            if (takes_several) {
                bad |= qs_whole_tiles_have_nonfinite(region, share, thread);
                continue;
            }
            struct qs_tile_loads loads =
                qs_find_flat_tile(region, qs_tile_of(region, share.first), thread);
            qs_wait_for_op();
            struct qs_tile loaded = qs_load_tile(loads, holds_scales ? qs_bits_of_float(1) : 0);
            bad |= qs_chunks_have_nonfinite(&region->codes, loaded.chunks, QS_CHUNKS_PER_THREAD);
            is_odd |= holds_scales && qs_has_odd_scale(job, index, loaded);
        }
        share.first += (takes_several ? QS_TILES_IN_FLIGHT : 1) * share.step;
    }
    if (is_odd)
        *reasons = qs_reasons_of_odd_scale(job);
    return bad;
}

/* Returns, to every thread, whether the task has met something that is not padding. `is_even` is a
 * constant, as in qs_share_has_nonfinite. `met` spares the first look. */
QS_INLINE bool qs_scan_operand(const struct qs_worker *worker, bool is_even, bool met,
                               uint32_t *reasons)
{
    const struct qs_job *job = worker->job;
    struct qs_task task = worker->task;
    const struct qs_operand *operand = &job->operands[task.operand];
    if (task.work == QS_SCAN_WINDOW)
        *reasons = qs_needs_whole_scan(job, (uint32_t)QS_SHARED(qs_site(job)->runs))
                       ? QS_RESCAN_WEIGHT
                       : 0;
    struct qs_share share = qs_share_to_scan(worker);
    struct qs_reach reach = qs_whole(&operand->region);
    bool is_second_look = false;
    QS_ROLLED
    for (;; is_second_look = true) {
        if (is_second_look || !met)
            met = is_even ? qs_share_has_nonfinite(&operand->region, true, reach, share)
                          : qs_uneven_share_has_nonfinite(&operand->region, reach, share);
        met = qs_any_in_block(met || *reasons & ~QS_MET_ODD_SCALE);
        if (!met || is_second_look)
            break;
        qs_await_turn(worker->ticket);
        if (!qs_leave_out_padding(job, task.operand, &reach))
            break;
    }
    if (is_second_look && !met && qs_leads_block())
        qs_note_bad_padding(job, task.operand);
    return met;
}

QS_INLINE void qs_end_task(const struct qs_worker *worker, uint32_t block, bool met,
                           uint32_t reasons)
{
    if (met)
        qs_follow_up(worker->ticket.list, block, reasons);
    else
        qs_arrive(worker->ticket);
}

/* A barrier. */
QS_INLINE bool qs_needs_scan(const struct qs_worker *worker)
{
    return qs_scans_on_every_run(worker->task) ||
           qs_any_in_block(qs_column_asks_for_scan(worker->job, worker->task.operand,
                                                   qs_share_to_scan(worker)));
}

/* The tasks whose clean paths are too long, or too rare, for the kernel's body. */
QS_COLD void qs_do_unusual_task(const struct qs_job_list *list, uint32_t block)
{
    struct qs_worker own = qs_worker_of(list, block);
    uint32_t reasons = 0;
    bool met;
    if (qs_scans_region(own.task))
        met = qs_needs_scan(&own) && qs_scan_operand(&own, false, false, &reasons);
    else if (own.task.work == QS_SCAN_ENTRIES)
        met = qs_any_in_block(qs_scan_entries(own.job, own.task.operand, own.share, QS_LOOK));
    else
        met = qs_any_in_block(qs_search_slack_early(own.job, false));
    qs_end_task(&own, block, met, reasons);
}

/* The tasks of KV writes and attention, and the search of slack. */
QS_INLINE void qs_do_rarer_task(const struct qs_worker *own, uint32_t block)
{
    const struct qs_job *job = own->job;
    struct qs_task task = own->task;
    bool met;
    if (task.work == QS_WATCH_CACHE) {
        met = qs_cache_has_news(job);
    } else if (task.work == QS_SCAN_ENTRIES && job->header.rows.source != QS_ROWS_PAGES) {
        met = qs_scan_entries(job, task.operand, own->share, QS_LOOK_BY_SLOTS);
    } else if (task.work == QS_SEARCH_GAPS) {
        met = qs_even_gaps_have_nonfinite(job);
    } else {
        qs_do_unusual_task(own->ticket.list, block);
        return;
    }
    qs_end_task(own, block, qs_any_in_block(met), 0);
}

/* A call out of line here is the last thing that the block does, or nearly. A value that had to
 * survive one would be spilled, and local memory is as cold as the rest. The commonest tasks come
 * first in the code, which is the first to be fetched. */
QS_INLINE void qs_work(const struct qs_job_list *list, uint32_t block)
{
    struct qs_worker own = qs_worker_of(list, block);
    const struct qs_job *job = own.job;
    struct qs_task task = own.task;
    const struct qs_operand *operand = &job->operands[task.operand];
    bool scans_even_rows = qs_scans_on_every_run(task) && operand->region.even_rows;
    bool is_flat = scans_even_rows && task.work == QS_SCAN_WHOLE && operand->region.flat;
    uint32_t reasons = 0;
    if (qs_comes_first(is_flat)) {
        struct qs_share share = {own.share.first, qs_tiles_to_scan(operand), own.share.step};
        bool met = qs_look_at_flat_operand(job, task.operand, share, &reasons);
        if (qs_comes_first(!qs_any_in_block(met || reasons & QS_WANTS_SCALE_CHECK))) {
            qs_arrive(own.ticket);
            return;
        }
    }

    qs_wait_for_op();
    if (qs_comes_first(task.work == QS_WATCH_SITE)) {
        reasons = qs_watch_site(job, task.operand);
        qs_end_task(&own, block, qs_any_in_block(reasons), reasons);
    } else if (qs_comes_first(scans_even_rows)) {
        bool met = qs_scan_operand(&own, true, is_flat, &reasons);
        qs_end_task(&own, block, met, reasons);
    } else if (qs_comes_first(task.work == QS_WATCH_WEIGHTS)) {
        reasons = qs_watch_weights(job);
        qs_end_task(&own, block, qs_any_in_block(reasons), reasons);
    } else if (qs_comes_first(task.work == QS_RUN_CHECK)) {
        qs_end_task(&own, block, qs_check_wants_run(job, task.operand, own.share), 0);
    } else {
        qs_do_rarer_task(&own, block);
    }
}
