/* The slow path of a worker. In its job's turn, it counts what its task has met, or runs the check
 * that the task has asked for. */
#pragma once

#include "device/checks/non_finite/cause.h"
#include "device/checks/non_finite/repeats.h"
#include "device/dispatch.h"
#include "device/task.h"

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
    bool scans_whole = task.work == QS_SCAN_WHOLE || task.work == QS_SCAN_IF_SHOWN;
    bool only_met_nan = (scans_whole || task.work == QS_SCAN_ENTRIES) &&
                        !qs_any_in_block(scans_whole && reasons & ~QS_MET_ODD_SCALE);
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
