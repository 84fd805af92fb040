/* One block's share of a job: the entry point of both executors. No block waits for another. Each
 * takes a ticket when it is done, and the last one judges.
 *
 * A check lasts as long as its chain of dependent loads, since the model's weights have evicted all
 * of its state from L2. So the clean path is one load of data and one ticket, and everything else
 * is either loaded alongside or left to runs that are eventful. */
#pragma once

#include "device/checks/non_finite/cause.h"
#include "device/checks/non_finite/padding.h"
#include "device/checks/non_finite/weights.h"
#include "device/dump.h"
#include "device/report.h"

/* A ticket counts arrivals in its low half and eventful arrivals in its high half, so that the
 * clean path needs one atomic and no fence. */
enum { QS_EVENTFUL_ARRIVAL = 1 << 16, QS_MAX_BLOCKS = QS_EVENTFUL_ARRIVAL - 3 };

/* For an opening launch that is over before the closing one is even planned. */
enum { QS_NEVER_LAST = QS_MAX_BLOCKS + 2 };

/* True for the last of `expected` arrivals, whose `eventful` then speaks for all. */
QS_INLINE bool qs_arrive_last(uint32_t *ticket, uint32_t expected, bool *eventful)
{
    if (expected == 1)
        return true;
    uint32_t earlier = qs_add32(ticket, *eventful ? QS_EVENTFUL_ARRIVAL + 1 : 1);
    if (earlier % QS_EVENTFUL_ARRIVAL + 1 != expected)
        return false;
    *ticket = 0;
    *eventful |= earlier >= QS_EVENTFUL_ARRIVAL;
    return true;
}

/* What the calls before this one have left. */
struct qs_glance {
    uint32_t origin, suspect, batch_position, position, last_clean;
};

QS_INLINE struct qs_glance qs_glance_back(const struct qs_job *job)
{
    struct qs_memory *memory = job->header.memory;
    struct qs_glance before = {QS_SHARED(memory->origin.site), QS_SHARED(memory->suspect.site),
                               QS_SHARED(memory->batch.position), QS_SHARED(memory->position),
                               QS_SHARED(memory->last_clean)};
    return before;
}

/* What a block of an opening launch may read once it has scanned. */
QS_INLINE void qs_prefetch_state(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    QS_FOR_LANES (lane) {
        if (lane < QS_WEIGHT_SAMPLES && header->samples[0])
            qs_prefetch(header->samples[lane]);
    }
    if (!qs_leads_block())
        return;
    qs_prefetch(qs_site(job));
    qs_prefetch(header->scratch);
    qs_prefetch(&header->memory->origin);
    qs_prefetch(&header->memory->position);
}

/* What is left for a block to do once its leader has arrived. */
enum qs_duty { QS_NO_DUTY, QS_MUST_OPEN, QS_MUST_JUDGE };

QS_INLINE enum qs_duty qs_close(const struct qs_job *job, bool eventful)
{
    const struct qs_job_header *header = &job->header;
    if (header->closers &&
        !qs_arrive_last(&header->scratch->closing_ticket, header->closers, &eventful))
        return QS_NO_DUTY;
    if (!eventful)
        qs_add64(&qs_site(job)->runs, 1);
    return eventful ? QS_MUST_JUDGE : QS_NO_DUTY;
}

QS_INLINE void qs_advance_position(const struct qs_job *job, struct qs_glance before)
{
    const struct qs_job_header *header = &job->header;
    bool begins_step =
        header->position && (header->position <= before.position || !before.position);
    if (begins_step)
        qs_count(job, QS_STEPS);
    if (header->in_graph &&
        (begins_step || (!before.position && header->site <= before.last_clean)))
        header->memory->commands = QS_SHARED(header->mailbox->commands);
    if (header->position)
        header->memory->position = header->position;
    if (header->position && header->position <= before.batch_position)
        header->memory->batch.rows = 0;
    if (header->position && header->position == before.batch_position &&
        header->site != before.last_clean)
        qs_expect_write(job);
}

QS_INLINE enum qs_duty qs_arrive(const struct qs_job *job, bool eventful)
{
    const struct qs_job_header *header = &job->header;
    if (header->opens) {
        /* Only the last to arrive needs it, but this way it comes with the ticket. */
        struct qs_glance before = qs_glance_back(job);
        if (!qs_arrive_last(&header->scratch->opening_ticket, header->blocks, &eventful))
            return QS_NO_DUTY;
        if (eventful || before.origin || before.suspect || header->rejoined_count)
            return QS_MUST_OPEN;
        header->memory->last_clean = header->site;
        qs_advance_position(job, before);
    }
    return qs_close(job, eventful);
}

/* Returns whether an error has been found early. */
QS_INLINE bool qs_open_eventful_run(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_memory *memory = header->memory;
    qs_fence();
    qs_remember_weight(job);
    qs_withdraw_provisional(job);
    qs_site(job)->scan_whole = false;
    for (uint32_t i = 0; i < header->rejoined_count; i++)
        memory->sites[header->rejoined_site + i].opens_pass = true;
    if (memory->origin.site)
        qs_origin_note_run(job);
    bool is_error = memory->suspect.site && qs_age_suspect(job);
    qs_advance_position(job, qs_glance_back(job));

    bool inputs_dirty = qs_dirty_operands(header->scratch, QS_COUNTED) & header->read;
    if (!inputs_dirty)
        memory->last_clean = header->site;
    is_error |= header->judged_early &&
                (inputs_dirty || memory->suspect.site || qs_kv_scales_are_new(job) ||
                 header->scratch->reviewed || header->scratch->is_disputed) &&
                qs_judge(job);
    qs_fence();
    return is_error;
}

/* A barrier. Only the leader's `is_error` is set. */
QS_INLINE void qs_follow_error(const struct qs_job *job, bool is_error)
{
    if (job->header.desk && qs_any_in_block(is_error))
        qs_serve_dump(job);
    if (is_error && job->header.traps)
        qs_trap_after_report(job);
}

/* Only the leader's `duty` is set. */
QS_COLD void qs_do_duty(const struct qs_job *job, enum qs_duty duty)
{
    qs_follow_error(job, duty == QS_MUST_OPEN && qs_open_eventful_run(job));
    if (duty == QS_MUST_OPEN)
        duty = qs_close(job, true);
    if (!qs_any_in_block(duty == QS_MUST_JUDGE))
        return;
    if (job->header.written)
        qs_search_for_cause(job);
    qs_follow_error(job, qs_leads_block() && qs_judge(job));
    if (qs_leads_block())
        qs_end_eventful_run(job);
}

QS_INLINE void qs_finish_block(const struct qs_job *job, bool eventful)
{
    enum qs_duty duty = qs_leads_block() ? qs_arrive(job, eventful) : QS_NO_DUTY;
    if (qs_any_in_block(duty != QS_NO_DUTY))
        qs_do_duty(job, duty);
}

/* Returns, to every lane, whether the judge is needed. */
QS_INLINE bool qs_count_and_sweep(const struct qs_job *job, struct qs_task task,
                                  struct qs_share share, bool doubt)
{
    bool is_window = task.work == QS_SCAN_WINDOW;
    bool dirty =
        qs_any_in_block(qs_count_share(job, task.operand, share, is_window ? 0 : QS_ALL_GRADES));
    doubt |= dirty && is_window;
    /* Before an op is blamed for a bad output, the weights behind it are ruled out. */
    if (dirty && job->header.written >> task.operand & 1 && job->header.sampled)
        doubt = qs_any_in_block(qs_leads_block() && qs_output_is_unexplained(job));
    if (doubt)
        qs_sweep_weights(job);
    return dirty || doubt;
}

/* Why a lane wants more than a count of its share. */
enum qs_doubt { QS_DOUBTS_WEIGHT = 1, QS_WANTS_REVIEW = 2, QS_MET_ODD_SCALE = 4 };

/* These return, to every lane, whether the judge is needed. */
QS_INLINE bool qs_follow_scan(const struct qs_job *job, struct qs_task task, struct qs_share share,
                              uint32_t doubts)
{
    bool weight_is_new = qs_any_in_block(doubts & QS_DOUBTS_WEIGHT);
    bool reviews =
        qs_any_in_block(doubts & QS_WANTS_REVIEW) || (weight_is_new && job->header.paired);
    if (reviews && doubts & QS_MET_ODD_SCALE)
        job->header.scratch->met_odd_scale = true;
    if (reviews && qs_leads_block() && qs_is_due(job, (uint32_t)QS_SHARED(qs_site(job)->runs)))
        job->header.scratch->was_due = true;
    if (reviews)
        qs_review(job, weight_is_new);
    return qs_count_and_sweep(job, task, share, weight_is_new) || reviews;
}

QS_INLINE bool qs_follow_quantizer(const struct qs_job *job, uint32_t index, struct qs_share share)
{
    const struct qs_comparison *comparison = &job->operands[index].comparison;
    bool is_due = qs_any_in_block(qs_is_due(job, (uint32_t)QS_SHARED(qs_site(job)->runs)));
    if (is_due && qs_leads_block()) {
        job->header.scratch->was_due = true;
        qs_fence();
    }
    if (comparison->testifies && share.first == 0 && (is_due || job->header.is_deep))
        qs_testify(job, index);
    bool eventful = job->header.is_deep && comparison->has_codes;
    if (eventful)
        qs_round_trip(job, index, share);
    if (!qs_has_static_scale(job, index))
        return qs_tally_losses(job, index, share) || eventful || is_due;
    qs_measure_range(job, index, share);
    return true;
}

/* What a lane that watches a cache has met. */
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
                          uint32_t doubts)
{
    bool eventful = true;
    if (task.work == QS_SCAN_ENTRIES)
        eventful = qs_any_in_block(qs_scan_written_entries(job, task.operand, share, true));
    else if (task.work == QS_WATCH_CACHE)
        qs_follow_cache(job, doubts);
    else if (task.work == QS_COMPARE_BLOCKS)
        eventful = qs_follow_quantizer(job, task.operand, share);
    else if (task.work == QS_RECOMPUTE)
        eventful = qs_recompute_product(job, task.operand, share);
    else if (task.work == QS_HEAR_PRODUCER)
        eventful = qs_hear_witnesses(job);
    else
        eventful = qs_follow_scan(job, task, share, doubts);
    qs_finish_block(job, eventful);
}

/* These return, to every lane, whether the task has met something. */
QS_INLINE bool qs_tend_cache(const struct qs_job *job, struct qs_task task, struct qs_share share,
                             uint32_t *news)
{
    const struct qs_job_header *header = &job->header;
    if (task.work == QS_SCAN_ENTRIES)
        return qs_any_in_block(qs_scan_written_entries(job, task.operand, share, false));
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

QS_INLINE bool qs_tend_quantizer(const struct qs_job *job, struct qs_task task,
                                 struct qs_share share)
{
    uint32_t runs = (uint32_t)QS_SHARED(qs_site(job)->runs);
    bool met = qs_has_static_scale(job, task.operand)
                   ? qs_global_of(&job->operands[task.operand].comparison, 0) <= 0
                   : qs_meets_zero_block(job, task.operand, share);
    return qs_any_in_block(met || job->header.is_deep || qs_is_due(job, runs));
}

QS_INLINE bool qs_tend(const struct qs_job *job, struct qs_task task, struct qs_share share,
                       uint32_t *news)
{
    if (task.work == QS_COMPARE_BLOCKS)
        return qs_tend_quantizer(job, task, share);
    if (task.work == QS_HEAR_PRODUCER)
        return qs_any_in_block(qs_has_testimony(job));
    return task.work == QS_RECOMPUTE || qs_tend_cache(job, task, share, news);
}

/* The lane's doubts about a share that has just been scanned. A window has had its trust tested. */
QS_INLINE uint32_t qs_doubt_share(const struct qs_job *job, struct qs_task task,
                                  struct qs_share share)
{
    const struct qs_job_header *header = &job->header;
    bool is_whole_weight = !header->sampled && header->weights >> task.operand & 1;
    bool is_reviewed = header->reviewed >> task.operand & 1;
    if (!is_whole_weight && !is_reviewed)
        return 0;
    uint32_t runs = (uint32_t)QS_SHARED(qs_site(job)->runs);
    bool tolerates = QS_SHARED(qs_site(job)->tolerates_odd_scales);
    uint32_t doubts = is_whole_weight && qs_distrusts(job, runs) ? QS_DOUBTS_WEIGHT : 0;
    bool is_odd =
        header->watched >> task.operand & 1 && qs_meets_odd_scale(job, task.operand, share);
    if (is_reviewed && (qs_is_due(job, runs) || (is_odd && !tolerates)))
        doubts |= QS_WANTS_REVIEW;
    return doubts | (is_odd ? QS_MET_ODD_SCALE : 0);
}

/* The scan has no register to spare, so what is needed after it is only fetched into L2. */
QS_INLINE bool qs_scan_operand(const struct qs_job *job, bool plain, struct qs_task task,
                               struct qs_share *share, uint32_t *doubts)
{
    const struct qs_job_header *header = &job->header;
    const struct qs_operand *operand = &job->operands[task.operand];
    share->end = operand->gate && *operand->gate == 0 ? 0 : operand->region.tiles;
    if (header->opens)
        qs_prefetch_state(job);
    bool distrusts = false;
    if (task.work == QS_SCAN_WINDOW) {
        uint32_t runs = (uint32_t)QS_SHARED(qs_site(job)->runs);
        distrusts = qs_distrusts(job, runs);
        *share = qs_window_share(&operand->region, runs, *share);
        share->end = header->is_scouted ? 0 : share->end;
    }

    struct qs_reach reach = qs_whole(&operand->region);
    bool met, is_second_look = false;
    QS_ROLLED
    for (;; is_second_look = true) {
        met = qs_share_is_dirty(&operand->region, plain || operand->region.flat, reach, *share);
        *doubts = qs_doubt_share(job, task, *share) | (distrusts ? QS_DOUBTS_WEIGHT : 0);
        met = qs_any_in_block(met || *doubts & ~QS_MET_ODD_SCALE);
        if (!(met && !is_second_look) || !qs_leave_out_padding(job, task.operand, &reach))
            break;
    }
    if (is_second_look && !met && qs_leads_block())
        header->memory->batch.padding_is_dirty = true;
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
    uint32_t doubts = 0;
    if (!plain && task.work != QS_SCAN_WHOLE && task.work != QS_SCAN_WINDOW) {
        if (qs_tend(job, task, share, &doubts))
            qs_follow_up(job, task, share, doubts);
        else
            qs_finish_block(job, false);
    } else if (qs_scan_operand(job, plain, task, &share, &doubts)) {
        qs_follow_up(job, task, share, doubts);
    } else {
        qs_finish_block(job, false);
    }
}
