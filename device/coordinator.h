/* Block 0 of a launch. It takes the jobs in order: it waits for a job's workers, moves the pass on,
 * and reports what they have met. No other block changes the origin, the suspect or the row mask.
 */
#pragma once

#include "device/checks/non_finite/cause.h"
#include "device/checks/non_finite/weights.h"
#include "device/dump.h"
#include "device/recorder/recorder.h"
#include "device/report.h"
#include "device/turns.h"

QS_INLINE void qs_advance_slowly(const struct qs_job *job)
{
    struct qs_snapshot now = qs_take_snapshot(job);
    qs_advance_position(job, &now);
}

/* Returns whether an error has been found early. */
QS_INLINE bool qs_open_slow_run(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_memory *memory = header->memory;
    struct qs_pass *pass = header->pass;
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
    if (pass->origin.site)
        qs_origin_note_run(job);
    bool is_error = pass->suspect.site && qs_age_suspect(job);
    qs_advance_slowly(job);

    bool inputs_nonfinite = qs_nonfinite_operands(header->scratch, QS_COUNTED) & header->read;
    if (header->scratch->repeats_consequence)
        qs_repeat_consequence(job);
    else if (!inputs_nonfinite)
        pass->last_clean = header->site;
    is_error |= header->reported_early &&
                (inputs_nonfinite || pass->suspect.site || qs_kv_scales_are_new(job) ||
                 header->scratch->pending || header->scratch->has_drifted) &&
                qs_report_call(job);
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

QS_INLINE void qs_follow_read_cache(const struct qs_job *job)
{
    if (!qs_any_in_block(job->header.scratch->repeats_consequence))
        qs_watch_stored_nan(job);
    if (qs_any_in_block(qs_kv_scales_are_new(job)))
        qs_find_kv_writer(job);
}

/* By the leader, at the end of every call. */
QS_INLINE void qs_end_run(const struct qs_job *job)
{
    struct qs_scratch *scratch = job->header.scratch;
    scratch->slack_inverted = scratch->bad_padding = 0;
    scratch->repeats_consequence = false;
    qs_add(&qs_site(job)->runs, 1);
}

/* By the leader, for a pre-op job under an origin. Returns false if it needs the slow path. */
QS_INLINE bool qs_finish_consequence(const struct qs_job *job)
{
    qs_fence();
    if (!job->header.scratch->repeats_consequence)
        return false;
    qs_origin_note_run(job);
    qs_advance_slowly(job);
    qs_repeat_consequence(job);
    if (job->header.closes)
        qs_end_run(job);
    return true;
}

enum qs_path { QS_QUICK_PATH, QS_SLOW_PATH, QS_SLOW_UNLESS_CONSEQUENCE };

/* Only the leader's `path` is set. */
QS_COLD void qs_finish_slowly(const struct qs_job *job, enum qs_path path)
{
    const struct qs_job_header *header = &job->header;
    struct qs_snapshot now = qs_take_snapshot(job);
    if (qs_leads_block() && qs_misses_write(job, &now))
        qs_note_unwritten_read(job);
    if (qs_any_in_block(path == QS_SLOW_UNLESS_CONSEQUENCE && qs_finish_consequence(job)))
        return;
    qs_lock(header->memory);
    if (qs_leads_block() && header->scratch->repeats_consequence)
        qs_drop_counts_of_activations(job);
    if (header->opens) {
        if (header->watches_cache && !qs_writes_cache(&header->rows))
            qs_follow_read_cache(job);
        qs_search_parameters(job);
        qs_follow_error(job, qs_leads_block() && qs_open_slow_run(job));
    }
    if (header->closes) {
        if (header->written)
            qs_search_for_cause(job);
        qs_follow_error(job, qs_leads_block() && qs_report_call(job));
    }
    if (header->recorder)
        qs_take_sample(job);
    if (qs_leads_block())
        header->scratch->must_report = !header->closes;
    if (qs_leads_block() && header->closes) {
        qs_review_slow_run(job);
        qs_end_run(job);
    }
    qs_unlock(header->memory);
}

/* By the leader, once the workers have arrived. The job is finished only if that is the path that
 * it returns. */
QS_INLINE enum qs_path qs_try_quick_path(const struct qs_job *job, bool has_news,
                                         struct qs_snapshot *now)
{
    const struct qs_job_header *header = &job->header;
    if (has_news || now->must_report ||
        (header->opens && (now->suspect || header->rejoined_count || qs_records_now(job))))
        return QS_SLOW_PATH;
    if (header->opens && now->origin)
        return QS_SLOW_UNLESS_CONSEQUENCE;
    if (header->opens) {
        qs_advance_position(job, now);
        header->pass->last_clean = now->last_clean = header->site;
    }
    if (header->closes)
        qs_end_run(job);
    return QS_QUICK_PATH;
}

/* A barrier, which comes before the job's turn. Returns, to the leader, whether the job needs the
 * slow path. */
QS_INLINE bool qs_do_duties(const struct qs_job *job, struct qs_snapshot *now, bool by_slots)
{
    uint32_t duties = job->header.duties;
    bool has_news = duties & QS_LABEL_BATCH && qs_label_batch(job, now, by_slots);
    if (duties & QS_KEEP_QUERY_SCALE && qs_leads_block())
        qs_keep_query_scale(job);
    if (duties & QS_EXPECT_WRITE && qs_leads_block())
        qs_count_read(job, now);
    return has_news || qs_misses_write(job, now);
}

/* A barrier. Returns whether the job has left the quick path. */
QS_INLINE bool qs_finish_job(const struct qs_job *job, struct qs_ticket ticket, bool has_news,
                             struct qs_snapshot *now)
{
    uint32_t arrivals = 0;
    has_news |= qs_leads_block() && qs_await_workers(ticket, job->header.blocks, &arrivals);
    enum qs_path path = qs_leads_block() ? qs_try_quick_path(job, has_news, now) : QS_QUICK_PATH;
    bool is_slow = qs_any_in_block(path != QS_QUICK_PATH);
    if (is_slow)
        qs_finish_slowly(job, path);
    if (qs_leads_block() && job->header.running_totals) {
        qs_fence();
        qs_empty_tallies(job->header.scratch, job->header.running_totals);
        qs_fence();
    }
    return is_slow;
}

/* The jobs from `number` on, of any kind and on any path. */
QS_COLD void qs_coordinate_rest(const struct qs_job_list *list, uint32_t number, bool was_slow)
{
    QS_ROLLED
    for (; number < list->count; number++) {
        const struct qs_job *job = qs_job_in(list, number);
        struct qs_ticket ticket = {list, number};
        struct qs_snapshot now = qs_take_snapshot(job);
        /* The worker that watches the cache may have looked before that slow path changed it. */
        bool has_news = qs_do_duties(job, &now, false) ||
                        (was_slow && job->header.opens && job->header.watches_cache);
        was_slow |= qs_finish_job(job, ticket, has_news, &now);
    }
    if (qs_leads_block())
        qs_end_turns(list->progress);
}

QS_COLD void qs_leave_quick_path(const struct qs_job_list *list, uint32_t number, enum qs_path path)
{
    qs_finish_slowly(qs_job_in(list, number), path);
    qs_coordinate_rest(list, number + 1, true);
}

/* By one thread, while the workers scan. */
QS_INLINE void qs_prefetch_for_coordinator(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    qs_prefetch(qs_site(job));
    qs_prefetch(header->scratch);
    qs_prefetch(header->memory);
    qs_prefetch(&header->pass->origin);
    qs_prefetch(&header->pass->suspect);
    if (!(header->duties & QS_LABEL_BATCH))
        return;
    qs_prefetch(&qs_site(job)->stored_slot);
    if (header->rows.lists[0].count)
        qs_prefetch(header->rows.lists[0].data);
}

/* Whether only a worker can send a job on the slow path. */
QS_INLINE bool qs_is_quiet(const struct qs_snapshot *now)
{
    return !(now->must_report | now->suspect | now->origin);
}

/* A barrier. Returns whether it has finished the jobs, with a thread for each. */
QS_INLINE bool qs_finish_routine_launch(const struct qs_job_list *list, struct qs_snapshot *now)
{
    enum { THREADS_FOR_A_JOB = QS_THREADS / QS_MAX_JOBS };
    QS_FOR_THREADS (thread) {
        if (thread % THREADS_FOR_A_JOB == 0 && thread / THREADS_FOR_A_JOB < list->count)
            qs_prefetch_for_coordinator(qs_job_in(list, thread / THREADS_FOR_A_JOB));
    }
    qs_wait_for_op();
    *now = qs_take_snapshot(qs_job_in(list, 0));
    if (!list->is_routine || !qs_any_in_block(qs_leads_block() && qs_is_quiet(now) &&
                                              qs_continues_pass(now, list->first_position)))
        return false;
    if (list->lets_next_start)
        qs_let_next_start();
    if (!qs_await_clean_launch(list))
        return false;
    QS_FOR_THREADS (thread) {
        if (thread >= list->count)
            continue;
        const struct qs_job *job = qs_job_in(list, thread);
        struct qs_ticket ticket = {list, thread};
        qs_take_off_arrivals(ticket, job->header.blocks);
        if (thread == list->last_with_weight)
            qs_note_last_weight(job);
        if (thread == list->last_to_open)
            job->header.pass->last_clean = job->header.site;
        if (job->header.closes)
            qs_end_run(job);
    }
    return true;
}

/* One job after another, for as long as their quick paths are short enough for the kernel's body.
 */
QS_INLINE void qs_coordinate(const struct qs_job_list *list, struct qs_snapshot now)
{
    uint32_t arrivals = 0;
    QS_ROLLED
    for (uint32_t number = 0; number < list->count; number++) {
        const struct qs_job *job = qs_job_in(list, number);
        struct qs_ticket ticket = {list, number};
        if (job->header.running_totals ||
            (job->header.duties & QS_LABEL_BATCH && job->header.rows.source != QS_ROWS_SLOTS)) {
            qs_coordinate_rest(list, number, false);
            return;
        }
        bool has_news = qs_do_duties(job, &now, true);
        if (list->lets_next_start && number == list->last_with_duties &&
            qs_any_in_block(qs_leads_block() && !has_news && qs_is_quiet(&now)))
            qs_let_next_start();
        has_news |= qs_leads_block() && qs_await_workers(ticket, job->header.blocks, &arrivals);
        enum qs_path path =
            qs_leads_block() ? qs_try_quick_path(job, has_news, &now) : QS_QUICK_PATH;
        if (qs_any_in_block(path != QS_QUICK_PATH)) {
            qs_leave_quick_path(list, number, path);
            return;
        }
    }
    if (qs_leads_block())
        qs_end_turns(list->progress);
}
