/* One block's share of one task.
 *
 * A check lasts as long as its chain of dependent loads, since the model's weights have evicted all
 * of its state from L2. Beside a GEMM, each load takes 2 to 4 us. So a clean task is one round of
 * loads and one atomic, and what needs other loads is another task. Until its turn, a worker reads
 * only its own site's state and the schedule, which at worst makes a sampled check due a run early
 * or late. */
#pragma once

#include "device/checks/non_finite/cause.h"
#include "device/checks/non_finite/repeats.h"
#include "device/checks/non_finite/weights.h"
#include "device/dispatch.h"
#include "device/turns.h"

struct qs_worker {
    struct qs_ticket ticket;
    const struct qs_job *job;
    struct qs_task task;
    struct qs_share share; /* with no end */
};

/* What is out of line works this out again, since arguments would take the scan's registers. */
QS_INLINE struct qs_worker qs_worker_of(const struct qs_job_list *list, uint32_t block)
{
    struct qs_ticket ticket = {list, list->count - 1U};
    QS_ROLLED
    while (block < list->jobs[ticket.job].first_block)
        ticket.job--;
    block -= list->jobs[ticket.job].first_block;
    const struct qs_job *job = qs_job_in(list, ticket.job);

    uint32_t begin = 0;
    struct qs_task task = job->header.tasks[0];
    for (uint32_t i = 1; block >= task.end; i++) {
        begin = task.end;
        task = job->header.tasks[i];
    }
    struct qs_worker worker = {ticket, job, task, {block - begin, 0, task.end - begin}};
    return worker;
}

QS_INLINE uint32_t qs_tiles_to_scan(const struct qs_operand *operand)
{
    if (operand->gate)
        qs_wait_for_op();
    return qs_is_gated_off(operand) ? 0 : operand->region.tiles;
}

QS_INLINE struct qs_share qs_share_to_scan(const struct qs_worker *worker)
{
    const struct qs_job *job = worker->job;
    struct qs_share share = worker->share;
    share.end = qs_tiles_to_scan(&job->operands[worker->task.operand]);
    if (worker->task.work != QS_SCAN_WINDOW)
        return share;
    return qs_window_share(share, (uint32_t)QS_SHARED(qs_site(job)->runs),
                           job->header.runs_per_roll);
}

QS_INLINE bool qs_scans_region(struct qs_task task)
{
    return task.work == QS_SCAN_WHOLE || task.work == QS_SCAN_WINDOW;
}

/* Returns, to every thread, whether there is something to report. */
QS_INLINE bool qs_count_and_sweep(const struct qs_job *job, struct qs_task task,
                                  struct qs_share share, bool reason)
{
    bool is_window = task.work == QS_SCAN_WINDOW;
    bool bad = qs_any_in_block(
        task.work != QS_WATCH_SITE &&
        qs_count_share(job, task.operand, share, is_window ? 0 : QS_ALL_ROW_CLASSES));
    reason |= bad && is_window;
    /* Before an op is blamed for a bad output, the weights behind it are ruled out. */
    if (bad && job->header.written >> task.operand & 1 && job->header.sampled)
        reason = qs_any_in_block(qs_leads_block() && qs_output_is_unexplained(job));
    if (reason)
        qs_sweep_weights(job);
    return bad || reason;
}

/* Returns, to every thread, whether there is something to report. */
QS_INLINE bool qs_follow_scan(const struct qs_job *job, struct qs_task task, struct qs_share share,
                              uint32_t reasons)
{
    bool weight_is_new = qs_any_in_block(reasons & QS_RESCAN_WEIGHT);
    bool checks_scales = qs_any_in_block(reasons & QS_WANTS_SCALE_CHECK) ||
                         (weight_is_new && job->header.scaled_tensors);
    if (checks_scales && reasons & QS_MET_ODD_SCALE)
        job->header.scratch->met_odd_scale = true;
    if (checks_scales && qs_leads_block() && qs_site_is_due(job))
        job->header.scratch->was_due = true;
    if (checks_scales)
        qs_scales_run(job, weight_is_new);
    return qs_count_and_sweep(job, task, share, weight_is_new) || checks_scales;
}

/* For a block whose task has met something. */
QS_COLD void qs_follow_up(const struct qs_job_list *list, uint32_t block, uint32_t reasons)
{
    struct qs_worker worker = qs_worker_of(list, block);
    const struct qs_job *job = worker.job;
    struct qs_ticket ticket = worker.ticket;
    struct qs_task task = worker.task;
    struct qs_share share = qs_scans_region(task) ? qs_share_to_scan(&worker) : worker.share;
    qs_await_turn(ticket);
    bool searches = task.work == QS_SEARCH_SLACK || task.work == QS_SEARCH_GAPS;
    bool needs_slow_path = !searches;
    bool only_met_nan = (task.work == QS_SCAN_WHOLE || task.work == QS_SCAN_ENTRIES) &&
                        !qs_any_in_block(task.work == QS_SCAN_WHOLE && reasons & ~QS_MET_ODD_SCALE);
    if (only_met_nan &&
        qs_any_in_block(qs_leads_block() && qs_repeats_consequence(job, task.operand)))
        needs_slow_path = false;
    else if (searches)
        qs_search_slack_early(job, true);
    else if (task.work == QS_SCAN_ENTRIES)
        needs_slow_path =
            qs_any_in_block(qs_scan_entries(job, task.operand, share, QS_LOOK_AND_COUNT));
    else if (task.work == QS_WATCH_WEIGHTS)
        qs_drift_run(job, reasons);
    else if (task.work == QS_RUN_CHECK)
        needs_slow_path = qs_run_check(job, task.operand, share);
    else if (task.work != QS_WATCH_CACHE)
        needs_slow_path = qs_follow_scan(job, task, share, reasons);
    qs_fence();
    qs_wait_for_block();
    if (needs_slow_path)
        qs_arrive_for_slow_path(ticket);
    else
        qs_arrive(ticket);
}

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
            met = qs_share_has_nonfinite(&operand->region, is_even, reach, share);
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

/* The tasks whose clean paths are too long, or too rare, for the kernel's body. */
QS_COLD void qs_do_unusual_task(const struct qs_job_list *list, uint32_t block)
{
    struct qs_worker own = qs_worker_of(list, block);
    uint32_t reasons = 0;
    bool met;
    if (qs_scans_region(own.task))
        met = qs_scan_operand(&own, false, false, &reasons);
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

/* Every call out of line here is the last thing that the block does. A value that had to survive
 * one would be spilled, and local memory is as cold as the rest: that costs microseconds. */
QS_INLINE void qs_work(const struct qs_job_list *list, uint32_t block)
{
    struct qs_worker own = qs_worker_of(list, block);
    const struct qs_job *job = own.job;
    struct qs_task task = own.task;
    const struct qs_operand *operand = &job->operands[task.operand];
    bool scans_even_rows = qs_scans_region(task) && operand->region.even_rows;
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
