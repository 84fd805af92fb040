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

/* What the calls before this one have left. */
struct qs_snapshot {
    uint32_t origin, suspect, batch_position, position, last_clean;
};

QS_INLINE struct qs_snapshot qs_take_snapshot(const struct qs_job *job)
{
    struct qs_pass *pass = job->header.pass;
    struct qs_snapshot before = {QS_SHARED(pass->origin.site), QS_SHARED(pass->suspect.site),
                                 QS_SHARED(pass->batch.position), QS_SHARED(pass->position),
                                 QS_SHARED(pass->last_clean)};
    return before;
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
        header->pass->position = header->position;
        header->pass->weight_site = header->site;
        header->pass->weight_rows =
            header->rows.source == QS_ROWS_OF_BATCH ? (uint32_t)header->row_count : 0;
    }
    if (header->position && header->position <= before.batch_position)
        header->pass->batch.rows = 0;
    if (header->position && header->position == before.batch_position &&
        header->site != before.last_clean)
        qs_expect_write(job);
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
    qs_advance_position(job, qs_take_snapshot(job));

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

/* By the leader, for a call that has taken no slow path. */
QS_INLINE void qs_end_quick_run(const struct qs_job *job)
{
    struct qs_scratch *scratch = job->header.scratch;
    scratch->slack_inverted = scratch->bad_padding = 0;
    scratch->repeats_consequence = false;
    qs_add(&qs_site(job)->runs, 1);
    if (job->header.running_totals) {
        qs_fence();
        qs_empty_tallies(scratch, job->header.running_totals);
        qs_fence();
    }
}

/* By the leader, for a pre-op job under an origin. Returns false if it needs the slow path. */
QS_INLINE bool qs_finish_consequence(const struct qs_job *job)
{
    qs_fence();
    if (!job->header.scratch->repeats_consequence)
        return false;
    qs_origin_note_run(job);
    qs_advance_position(job, qs_take_snapshot(job));
    qs_repeat_consequence(job);
    if (job->header.closes)
        qs_end_quick_run(job);
    return true;
}

enum qs_path { QS_QUICK_PATH, QS_SLOW_PATH, QS_SLOW_UNLESS_CONSEQUENCE };

/* Only the leader's `path` is set. */
QS_COLD void qs_finish_slowly(const struct qs_job *job, enum qs_path path)
{
    const struct qs_job_header *header = &job->header;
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
    if (qs_leads_block()) {
        header->scratch->must_report = !header->closes;
        if (header->closes)
            qs_end_slow_run(job);
    }
    qs_unlock(header->memory);
}

/* By the leader. The job is finished only if that is the path that it returns. */
QS_INLINE enum qs_path qs_try_quick_path(const struct qs_job *job, struct qs_ticket ticket,
                                         bool has_news)
{
    const struct qs_job_header *header = &job->header;
    /* These loads overlap the wait. */
    struct qs_snapshot before = qs_take_snapshot(job);
    has_news |= QS_SHARED(header->scratch->must_report);
    has_news |= qs_await_workers(ticket, header->blocks);
    if (has_news ||
        (header->opens && (before.suspect || header->rejoined_count || qs_records_now(job))))
        return QS_SLOW_PATH;
    if (header->opens && before.origin)
        return QS_SLOW_UNLESS_CONSEQUENCE;
    if (header->opens) {
        header->pass->last_clean = header->site;
        qs_advance_position(job, before);
    }
    if (header->closes)
        qs_end_quick_run(job);
    return QS_QUICK_PATH;
}

/* A barrier. Returns whether the job has left the quick path. */
QS_INLINE bool qs_finish_job(const struct qs_job *job, struct qs_ticket ticket, bool has_news)
{
    enum qs_path path = qs_leads_block() ? qs_try_quick_path(job, ticket, has_news) : QS_QUICK_PATH;
    if (!qs_any_in_block(path != QS_QUICK_PATH))
        return false;
    qs_finish_slowly(job, path);
    return true;
}

QS_COLD void qs_follow_missing_write(const struct qs_job *job)
{
    qs_note_unwritten_read(job);
}

/* A barrier, which comes before the job's turn. Returns whether the job needs the slow path. */
QS_INLINE bool qs_do_duties(const struct qs_job *job)
{
    uint32_t duties = job->header.duties;
    bool has_news = duties & QS_LABEL_BATCH && qs_label_batch(job);
    if (duties & QS_KEEP_QUERY_SCALE && qs_leads_block())
        qs_keep_query_scale(job);
    if (duties & QS_EXPECT_WRITE && qs_leads_block() && qs_misses_write(job)) {
        qs_follow_missing_write(job);
        has_news = true;
    }
    return duties && qs_any_in_block(has_news);
}

/* By one thread, while the workers scan. */
QS_INLINE void qs_prefetch_for_coordinator(const struct qs_job *job, bool plain)
{
    const struct qs_job_header *header = &job->header;
    qs_prefetch(qs_site(job));
    qs_prefetch(header->scratch);
    qs_prefetch(header->memory);
    qs_prefetch(&header->pass->origin);
    qs_prefetch(&header->pass->suspect);
    if (plain || !(header->duties & QS_LABEL_BATCH))
        return;
    qs_prefetch(&qs_site(job)->stored_slot);
    if (header->rows.lists[0].count)
        qs_prefetch(header->rows.lists[0].data);
}

QS_INLINE void qs_coordinate(const struct qs_job_list *list, bool plain)
{
    enum { THREADS_FOR_A_JOB = QS_THREADS / QS_MAX_JOBS };
    uint32_t count = plain ? 1 : list->count;
    QS_FOR_THREADS (thread) {
        if (thread % THREADS_FOR_A_JOB == 0 && thread / THREADS_FOR_A_JOB < count)
            qs_prefetch_for_coordinator(qs_job_in(list, thread / THREADS_FOR_A_JOB, plain), plain);
    }
    qs_follow_op(list, list->progress);
    bool was_slow = false;
    QS_ROLLED
    for (uint32_t number = 0; number < count; number++) {
        const struct qs_job *job = qs_job_in(list, number, plain);
        struct qs_ticket ticket = {list->progress, number};
        /* The worker that watches the cache may have looked before that slow path changed it. */
        bool may_have_news = was_slow && job->header.opens && job->header.watches_cache;
        was_slow |= qs_finish_job(job, ticket, !plain && (qs_do_duties(job) || may_have_news));
    }
    if (qs_leads_block())
        QS_SHARED(list->progress->turn) = 0;
}
