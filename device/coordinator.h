/* Block 0 of a launch. It takes the jobs in order: it waits for a job's workers, moves the pass on,
 * and reports what they have met. No other block changes the origin, the suspect or the row mask.
 */
#pragma once

#include "device/slow_path.h"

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

/* The leader waits for the job's workers and tries its quick path. Other threads get
 * QS_QUICK_PATH. */
QS_INLINE enum qs_path qs_await_job(const struct qs_job *job, struct qs_ticket ticket,
                                    bool has_news, struct qs_snapshot *now, uint32_t *arrivals)
{
    has_news |= qs_leads_block() && qs_await_workers(ticket, job->header.blocks, arrivals);
    return qs_leads_block() ? qs_try_quick_path(job, has_news, now) : QS_QUICK_PATH;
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
    enum qs_path path = qs_await_job(job, ticket, has_news, now, &arrivals);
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
        enum qs_path path = qs_await_job(job, ticket, has_news, &now, &arrivals);
        if (qs_any_in_block(path != QS_QUICK_PATH)) {
            qs_leave_quick_path(list, number, path);
            return;
        }
    }
    if (qs_leads_block())
        qs_end_turns(list->progress);
}
