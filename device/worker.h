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
QS_COLD void qs_follow_up(const struct qs_job *job, struct qs_ticket ticket, struct qs_task task,
                          struct qs_share share, uint32_t reasons)
{
    qs_await_turn(ticket);
    bool needs_slow_path = task.work != QS_SEARCH_SLACK;
    bool only_met_nan = (task.work == QS_SCAN_WHOLE || task.work == QS_SCAN_ENTRIES) &&
                        !qs_any_in_block(task.work == QS_SCAN_WHOLE && reasons & ~QS_MET_ODD_SCALE);
    if (only_met_nan &&
        qs_any_in_block(qs_leads_block() && qs_repeats_consequence(job, task.operand)))
        needs_slow_path = false;
    else if (task.work == QS_SEARCH_SLACK)
        qs_search_slack_early(job, true);
    else if (task.work == QS_SCAN_ENTRIES)
        needs_slow_path = qs_any_in_block(qs_scan_entries(job, task.operand, share, true));
    else if (task.work == QS_WATCH_WEIGHTS)
        qs_drift_run(job, reasons);
    else if (task.work == QS_RUN_CHECK)
        needs_slow_path = qs_run_check(job, task.operand, share);
    else if (task.work != QS_WATCH_CACHE)
        needs_slow_path = qs_follow_scan(job, task, share, reasons);
    qs_fence();
    qs_wait_for_block();
    qs_arrive(ticket, needs_slow_path);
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

/* Returns, to every thread, whether the task has met something. */
QS_INLINE bool qs_precheck(const struct qs_job *job, bool plain, struct qs_task task,
                           struct qs_share share, uint32_t *news)
{
    if (task.work == QS_WATCH_SITE)
        *news = qs_watch_site(job, task.operand);
    else if (plain || task.work == QS_WATCH_WEIGHTS)
        *news = qs_watch_weights(job);
    else if (task.work == QS_RUN_CHECK)
        return qs_check_wants_run(job, task.operand, share);
    else if (task.work == QS_WATCH_CACHE)
        *news = qs_cache_has_news(job);
    else if (task.work == QS_SCAN_ENTRIES)
        *news = qs_scan_entries(job, task.operand, share, false);
    else
        *news = qs_search_slack_early(job, false);
    return qs_any_in_block(*news);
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

QS_INLINE bool qs_scan_operand(const struct qs_job *job, struct qs_ticket ticket, bool plain,
                               struct qs_task task, struct qs_share *share, uint32_t *reasons)
{
    const struct qs_job_header *header = &job->header;
    const struct qs_operand *operand = &job->operands[task.operand];
    share->end = qs_is_gated_off(operand) ? 0 : operand->region.tiles;
    if (task.work == QS_SCAN_WINDOW) {
        uint32_t runs = (uint32_t)QS_SHARED(qs_site(job)->runs);
        *reasons = qs_needs_whole_scan(job, runs) ? QS_RESCAN_WEIGHT : 0;
        *share = qs_window_share(*share, runs, header->runs_per_roll);
    } else if (header->every_run_scales >> task.operand & 1) {
        uint32_t news = qs_look_at_scales(job, task.operand, *share);
        if (news & QS_ODD_SCALE)
            *reasons = qs_reasons_of_odd_scale(job);
        if (!qs_any_in_block(news & QS_NONFINITE_SCALE || *reasons & QS_WANTS_SCALE_CHECK))
            return false;
    }

    struct qs_reach reach = qs_whole(&operand->region);
    bool met, is_second_look = false;
    QS_ROLLED
    for (;; is_second_look = true) {
        met =
            qs_share_has_nonfinite(&operand->region, plain || operand->region.flat, reach, *share);
        met = qs_any_in_block(met || *reasons & ~QS_MET_ODD_SCALE);
        if (!met || is_second_look)
            break;
        qs_await_turn(ticket);
        if (!qs_leave_out_padding(job, task.operand, &reach))
            break;
    }
    if (is_second_look && !met && qs_leads_block())
        qs_note_bad_padding(job, task.operand);
    return met;
}

/* Every call out of line here is the last thing that the block does. A value that had to survive
 * one would be spilled, and local memory is as cold as the rest: that costs microseconds. */
QS_INLINE void qs_work(const struct qs_job_list *list, uint32_t block, bool plain)
{
    struct qs_ticket ticket = {list->progress, plain ? 0 : list->count - 1U};
    while (!plain && block < list->jobs[ticket.job].first_block)
        ticket.job--;
    block -= plain ? 1 : list->jobs[ticket.job].first_block;
    const struct qs_job *job = qs_job_in(list, ticket.job, plain);

    uint32_t begin = 0;
    struct qs_task task = job->header.tasks[0];
    for (uint32_t i = 1; block >= task.end; i++) {
        begin = task.end;
        task = job->header.tasks[i];
    }
    struct qs_share share = {block - begin, 0, task.end - begin};
    qs_follow_op(list, job->operands[task.operand].region.base);
    uint32_t reasons = 0;
    if (task.work == QS_SCAN_WHOLE || task.work == QS_SCAN_WINDOW
            ? qs_scan_operand(job, ticket, plain, task, &share, &reasons)
            : qs_precheck(job, plain, task, share, &reasons))
        qs_follow_up(job, ticket, task, share, reasons);
    else
        qs_arrive(ticket, false);
}
