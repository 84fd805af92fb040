/* One block's share of a job: the entry point of both executors. No block waits for another. Each
 * adds to a count of arrivals when it is done, and the last one reports.
 *
 * A check lasts as long as its chain of dependent loads, since the model's weights have evicted all
 * of its state from L2. So the clean path is one load of data and one atomic, and everything else
 * is either loaded alongside or left to the slow path. */
#pragma once

#include "device/checks/non_finite/cause.h"
#include "device/checks/non_finite/padding.h"
#include "device/checks/non_finite/weights.h"
#include "device/dump.h"
#include "device/recorder/recorder.h"
#include "device/report.h"

/* A counter holds all arrivals in its low half, and those that need the slow path in its high half,
 * so that the clean path needs one atomic and no fence. */
enum { QS_SLOW_PATH_ARRIVAL = 1 << 16, QS_MAX_BLOCKS = QS_SLOW_PATH_ARRIVAL - 3 };

/* For a pre-op launch that is over before the post-op one is even planned. */
enum { QS_NEVER_LAST = QS_MAX_BLOCKS + 2 };

/* True for the last of `expected` arrivals, whose `needs_slow_path` then speaks for all. */
QS_INLINE bool qs_arrive_last(uint32_t *arrivals, uint32_t expected, bool *needs_slow_path)
{
    if (expected == 1)
        return true;
    uint32_t earlier = qs_add(arrivals, *needs_slow_path ? QS_SLOW_PATH_ARRIVAL + 1 : 1);
    if (earlier % QS_SLOW_PATH_ARRIVAL + 1 != expected)
        return false;
    *arrivals = 0;
    *needs_slow_path |= earlier >= QS_SLOW_PATH_ARRIVAL;
    return true;
}

/* What the calls before this one have left. */
struct qs_snapshot {
    uint32_t origin, suspect, batch_position, position, last_clean;
};

QS_INLINE struct qs_snapshot qs_take_snapshot(const struct qs_job *job)
{
    struct qs_memory *memory = job->header.memory;
    struct qs_snapshot before = {QS_SHARED(memory->origin.site), QS_SHARED(memory->suspect.site),
                                 QS_SHARED(memory->batch.position), QS_SHARED(memory->position),
                                 QS_SHARED(memory->last_clean)};
    return before;
}

/* What a block of a pre-op launch may read once it has scanned. */
QS_INLINE void qs_prefetch_state(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    QS_FOR_THREADS (thread) {
        if (thread < QS_WEIGHT_SAMPLES && header->samples[0])
            qs_prefetch(header->samples[thread]);
    }
    if (!qs_leads_block())
        return;
    qs_prefetch(qs_site(job));
    qs_prefetch(header->scratch);
    qs_prefetch(&header->memory->origin);
    qs_prefetch(&header->memory->position);
}

/* What is left for a block to do once its leader has arrived. */
enum qs_last_step { QS_NOTHING_LEFT, QS_MUST_OPEN, QS_MUST_REPORT };

QS_INLINE enum qs_last_step qs_close(const struct qs_job *job, bool needs_slow_path)
{
    const struct qs_job_header *header = &job->header;
    if (header->closers &&
        !qs_arrive_last(&header->scratch->post_op_arrivals, header->closers, &needs_slow_path))
        return QS_NOTHING_LEFT;
    if (!needs_slow_path)
        qs_add(&qs_site(job)->runs, 1);
    return needs_slow_path ? QS_MUST_REPORT : QS_NOTHING_LEFT;
}

QS_INLINE void qs_advance_position(const struct qs_job *job, struct qs_snapshot before)
{
    const struct qs_job_header *header = &job->header;
    bool begins_step =
        header->position && (header->position <= before.position || !before.position);
    if (begins_step)
        qs_count(job, QS_STEPS);
    if (header->in_graph &&
        (begins_step || (!before.position && header->site <= before.last_clean)))
        header->memory->commands = QS_SHARED(header->mailbox->commands);
    if (header->position) {
        header->memory->position = header->position;
        header->memory->weight_site = header->site;
        header->memory->weight_rows =
            header->rows.source == QS_ROWS_OF_BATCH ? (uint32_t)header->row_count : 0;
    }
    if (header->position && header->position <= before.batch_position)
        header->memory->batch.rows = 0;
    if (header->position && header->position == before.batch_position &&
        header->site != before.last_clean)
        qs_expect_write(job);
}

QS_INLINE enum qs_last_step qs_arrive(const struct qs_job *job, bool needs_slow_path)
{
    const struct qs_job_header *header = &job->header;
    if (header->opens) {
        /* Only the last to arrive needs the snapshot, but here its loads overlap the atomic. */
        struct qs_snapshot before = qs_take_snapshot(job);
        if (!qs_arrive_last(&header->scratch->pre_op_arrivals, header->blocks, &needs_slow_path))
            return QS_NOTHING_LEFT;
        if (needs_slow_path || before.origin || before.suspect || header->rejoined_count ||
            qs_records_now(job))
            return QS_MUST_OPEN;
        header->memory->last_clean = header->site;
        qs_advance_position(job, before);
    }
    return qs_close(job, needs_slow_path);
}

/* Returns whether an error has been found early. */
QS_INLINE bool qs_open_slow_run(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_memory *memory = header->memory;
    qs_fence();
    if (qs_recorder_needs_turn(job))
        header->scratch->was_due = true;
    qs_remember_weight(job);
    if (header->scratch->weight_has_changed)
        qs_restart_schedules(job);
    header->scratch->weight_has_changed = false;
    qs_withdraw_provisional(job);
    qs_site(job)->scan_whole = false;
    for (uint32_t i = 0; i < header->rejoined_count; i++)
        memory->sites[header->rejoined_site + i].opens_pass = true;
    if (memory->origin.site)
        qs_origin_note_run(job);
    bool is_error = memory->suspect.site && qs_age_suspect(job);
    qs_advance_position(job, qs_take_snapshot(job));

    bool inputs_nonfinite = qs_nonfinite_operands(header->scratch, QS_COUNTED) & header->read;
    if (!inputs_nonfinite)
        memory->last_clean = header->site;
    is_error |= header->reported_early &&
                (inputs_nonfinite || memory->suspect.site || qs_kv_scales_are_new(job) ||
                 header->scratch->pending || header->scratch->has_drifted) &&
                qs_report_call(job);
    qs_fence();
    return is_error;
}

/* A barrier. Only the leader's `is_error` is set. */
QS_INLINE void qs_follow_error(const struct qs_job *job, bool is_error)
{
    if (job->header.dump_buffer && qs_any_in_block(is_error))
        qs_serve_dump(job);
    if (is_error && job->header.traps)
        qs_trap_after_report(job);
}

/* Only the leader's `step` is set. */
QS_COLD void qs_take_last_step(const struct qs_job *job, enum qs_last_step step)
{
    if (qs_any_in_block(step == QS_MUST_OPEN))
        qs_search_parameters(job);
    qs_follow_error(job, step == QS_MUST_OPEN && qs_open_slow_run(job));
    if (step == QS_MUST_OPEN)
        step = qs_close(job, true);
    if (!qs_any_in_block(step == QS_MUST_REPORT))
        return;
    if (job->header.written)
        qs_search_for_cause(job);
    qs_follow_error(job, qs_leads_block() && qs_report_call(job));
    if (job->header.recorder)
        qs_take_sample(job);
    if (qs_leads_block())
        qs_end_slow_run(job);
}

QS_INLINE void qs_finish_block(const struct qs_job *job, bool needs_slow_path)
{
    enum qs_last_step step = qs_leads_block() ? qs_arrive(job, needs_slow_path) : QS_NOTHING_LEFT;
    if (qs_any_in_block(step != QS_NOTHING_LEFT))
        qs_take_last_step(job, step);
}

/* Returns, to every thread, whether there is something to report. */
QS_INLINE bool qs_count_and_sweep(const struct qs_job *job, struct qs_task task,
                                  struct qs_share share, bool reason)
{
    bool is_window = task.work == QS_SCAN_WINDOW;
    bool bad = qs_any_in_block(
        qs_count_share(job, task.operand, share, is_window ? 0 : QS_ALL_ROW_CLASSES));
    reason |= bad && is_window;
    /* Before an op is blamed for a bad output, the weights behind it are ruled out. */
    if (bad && job->header.written >> task.operand & 1 && job->header.sampled)
        reason = qs_any_in_block(qs_leads_block() && qs_output_is_unexplained(job));
    if (reason)
        qs_sweep_weights(job);
    return bad || reason;
}

/* Why a thread needs the slow path, besides NaN or infinity in its share. */
enum qs_slow_path_reason { QS_RESCAN_WEIGHT = 1, QS_WANTS_SCALE_CHECK = 2, QS_MET_ODD_SCALE = 4 };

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

/* What a thread that watches a cache has met. */
enum qs_cache_news { QS_CACHE_HAS_CHANGED = 1, QS_WRITE_IS_MISSING = 2 };

QS_INLINE void qs_follow_cache(const struct qs_job *job, uint32_t news)
{
    if (qs_writes_cache(&job->header.rows))
        return;
    if (news & QS_WRITE_IS_MISSING) {
        qs_note_unwritten_read(job);
        qs_fence();
    }
    qs_watch_stored_nan(job);
    if (qs_any_in_block(qs_kv_scales_are_new(job)))
        qs_find_kv_writer(job);
}

/* For a block whose task has met something. */
QS_COLD void qs_follow_up(const struct qs_job *job, struct qs_task task, struct qs_share share,
                          uint32_t reasons)
{
    bool needs_slow_path = true;
    if (task.work == QS_SCAN_ENTRIES)
        needs_slow_path = qs_any_in_block(qs_scan_entries(job, task.operand, share, true));
    else if (task.work == QS_WATCH_CACHE)
        qs_follow_cache(job, reasons);
    else if (task.work == QS_WATCH_WEIGHTS)
        qs_drift_run(job, reasons);
    else if (task.work == QS_RUN_CHECK)
        needs_slow_path = qs_run_check(job, task.operand, share);
    else
        needs_slow_path = qs_follow_scan(job, task, share, reasons);
    qs_finish_block(job, needs_slow_path);
}

/* The prechecks return, to every thread, whether the task has met something. */
QS_INLINE bool qs_precheck_cache(const struct qs_job *job, struct qs_task task,
                                 struct qs_share share, uint32_t *news)
{
    const struct qs_job_header *header = &job->header;
    if (task.work == QS_SCAN_ENTRIES)
        return qs_any_in_block(qs_scan_entries(job, task.operand, share, false));
    if (task.work == QS_LABEL_BATCH)
        qs_label_batch(job);
    if (task.work == QS_KEEP_QUERY_SCALE && qs_leads_block())
        qs_keep_query_scale(job);
    if (task.work != QS_WATCH_CACHE)
        return false;
    bool attends = !qs_writes_cache(&header->rows);
    uint32_t stored_by = QS_SHARED(header->memory->sites[header->writer].stored_by);
    *news = qs_kv_scales_are_new(job) || (attends && stored_by) ? QS_CACHE_HAS_CHANGED : 0;
    if (attends && qs_leads_block() && qs_misses_write(job))
        *news |= QS_WRITE_IS_MISSING;
    return qs_any_in_block(*news);
}

QS_INLINE bool qs_precheck(const struct qs_job *job, bool plain, struct qs_task task,
                           struct qs_share share, uint32_t *news)
{
    if (plain || task.work == QS_WATCH_WEIGHTS) {
        *news = qs_watch_weights(job);
        return qs_any_in_block(*news);
    }
    return task.work == QS_RUN_CHECK ? qs_check_wants_run(job, task.operand, share)
                                     : qs_precheck_cache(job, task, share, news);
}

/* This thread's reasons for the slow path, after its scan. The caller has already tested a sampled
 * weight for changes. */
QS_INLINE uint32_t qs_reasons_of_share(const struct qs_job *job, struct qs_task task,
                                       struct qs_share share)
{
    const struct qs_job_header *header = &job->header;
    bool is_whole_weight = !header->sampled && header->weights >> task.operand & 1;
    bool checks_scales = header->checked_scales >> task.operand & 1;
    if (!is_whole_weight && !checks_scales)
        return 0;
    uint32_t runs = (uint32_t)QS_SHARED(qs_site(job)->runs);
    bool tolerates = QS_SHARED(qs_site(job)->tolerates_odd_scales);
    uint32_t reasons = is_whole_weight && qs_needs_whole_scan(job, runs) ? QS_RESCAN_WEIGHT : 0;
    bool is_odd = header->every_run_scales >> task.operand & 1 &&
                  qs_meets_odd_scale(job, task.operand, share);
    if (checks_scales &&
        (qs_is_due(job, runs) || header->checks_every_scale || (is_odd && !tolerates)))
        reasons |= QS_WANTS_SCALE_CHECK;
    return reasons | (is_odd ? QS_MET_ODD_SCALE : 0);
}

/* The scan has no register to spare, so what is needed after it is only fetched into L2. */
QS_INLINE bool qs_scan_operand(const struct qs_job *job, bool plain, struct qs_task task,
                               struct qs_share *share, uint32_t *reasons)
{
    const struct qs_job_header *header = &job->header;
    const struct qs_operand *operand = &job->operands[task.operand];
    share->end = operand->gate && *operand->gate == 0 ? 0 : operand->region.tiles;
    if (header->opens)
        qs_prefetch_state(job);
    bool needs_whole_scan = false;
    if (task.work == QS_SCAN_WINDOW) {
        uint32_t runs = (uint32_t)QS_SHARED(qs_site(job)->runs);
        needs_whole_scan = qs_needs_whole_scan(job, runs);
        *share = qs_window_share(&operand->region, runs, *share);
        share->end = header->is_probed ? 0 : share->end;
    }

    struct qs_reach reach = qs_whole(&operand->region);
    bool met, is_second_look = false;
    QS_ROLLED
    for (;; is_second_look = true) {
        met =
            qs_share_has_nonfinite(&operand->region, plain || operand->region.flat, reach, *share);
        *reasons =
            qs_reasons_of_share(job, task, *share) | (needs_whole_scan ? QS_RESCAN_WEIGHT : 0);
        met = qs_any_in_block(met || *reasons & ~QS_MET_ODD_SCALE);
        if (!(met && !is_second_look) || !qs_leave_out_padding(job, task.operand, &reach))
            break;
    }
    if (is_second_look && !met && qs_leads_block())
        header->memory->batch.padding_is_nonfinite = true;
    return met;
}

/* Every call out of line here is the last thing that the block does. A value that had to survive
 * one would be spilled, and local memory is as cold as the rest: that costs microseconds.
 *
 * `plain` is a constant, which may be true for a job that qs_is_plain. */
QS_INLINE void qs_run_block(const struct qs_job *job, uint32_t block, bool plain)
{
    const struct qs_job_header *header = &job->header;
    uint32_t begin = 0;
    struct qs_task task = header->tasks[0];
    for (uint32_t i = 1; block >= task.end; i++) {
        begin = task.end;
        task = header->tasks[i];
    }
    struct qs_share share = {block - begin, 0, task.end - begin};
    qs_wait_for_op(job->operands[task.operand].region.base);
    uint32_t reasons = 0;
    if (task.work != QS_SCAN_WHOLE && task.work != QS_SCAN_WINDOW) {
        if (qs_precheck(job, plain, task, share, &reasons))
            qs_follow_up(job, task, share, reasons);
        else
            qs_finish_block(job, false);
    } else if (qs_scan_operand(job, plain, task, &share, &reasons)) {
        qs_follow_up(job, task, share, reasons);
    } else {
        qs_finish_block(job, false);
    }
}
