/* Following an engine's passes: a KV write labels the batch, and a pass that goes without one is a
 * gap in the verdict. */
#pragma once

#include "device/common/rows.h"

/* What the calls before this one have left. The coordinator's leader keeps it up to date from job
 * to job, so that it is loaded once for a launch. */
struct qs_snapshot {
    uint32_t origin, suspect, position, last_clean, batch_position, writes_due;
    bool must_report;
};

QS_INLINE struct qs_snapshot qs_take_snapshot(const struct qs_job *job)
{
    struct qs_pass *pass = job->header.pass;
    struct qs_snapshot now = {QS_SHARED(pass->origin.site),
                              QS_SHARED(pass->suspect.site),
                              QS_SHARED(pass->position),
                              QS_SHARED(pass->last_clean),
                              QS_SHARED(pass->batch.position),
                              QS_SHARED(pass->batch.writes_due),
                              QS_SHARED(job->header.scratch->must_report)};
    return now;
}

QS_INLINE void qs_note_unclassed_pass(const struct qs_job *job, uint32_t site)
{
    if (job->header.memory->unclassed_noted || !qs_is_armed(job))
        return;
    job->header.memory->unclassed_noted = true;
    QS_SHARED(job->header.mailbox->unclassed_site) = site;
}

/* For the weight that ran just before the last KV write. A write may come a few ops later in one
 * pass than in another, so only the second return without one shows that it is missing. */
QS_INLINE void qs_expect_write(const struct qs_job *job, struct qs_snapshot *now)
{
    job->header.pass->batch.writes_due = ++now->writes_due;
    if (now->writes_due > 1)
        qs_note_unclassed_pass(job, job->header.site);
}

QS_INLINE void qs_note_last_weight(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    header->pass->position = header->position;
    header->pass->weight_site = header->site;
    header->pass->weight_rows =
        header->rows.source == QS_ROWS_OF_BATCH ? (uint32_t)header->row_count : 0;
}

/* Whether ops whose first weight is at `position`, or that have none, are in the middle of a pass.
 * Then qs_advance_position would only note their last weight. */
QS_INLINE bool qs_continues_pass(const struct qs_snapshot *now, uint32_t position)
{
    return now->position && (!position || position > qs_most(now->position, now->batch_position));
}

QS_INLINE void qs_advance_position(const struct qs_job *job, struct qs_snapshot *now)
{
    const struct qs_job_header *header = &job->header;
    bool begins_step = header->position && (header->position <= now->position || !now->position);
    if (begins_step)
        qs_count(job, QS_STEPS);
    if (header->in_graph && (begins_step || (!now->position && header->site <= now->last_clean)))
        header->memory->commands = QS_SHARED(header->mailbox->commands);
    if (!header->position)
        return;
    now->position = header->position;
    qs_note_last_weight(job);
    if (header->position <= now->batch_position)
        header->pass->batch.rows = 0;
    if (header->position == now->batch_position && header->site != now->last_clean)
        qs_expect_write(job, now);
}

/* For attention. A model with no checked weight is followed by its reads. */
QS_INLINE void qs_count_read(const struct qs_job *job, struct qs_snapshot *now)
{
    struct qs_batch *batch = &job->header.pass->batch;
    if (!now->batch_position && job->header.writer &&
        job->header.writer == QS_SHARED(batch->writer))
        batch->writes_due = ++now->writes_due;
}

/* A layer may make several reads. */
QS_INLINE bool qs_misses_write(const struct qs_job *job, const struct qs_snapshot *now)
{
    enum { MOST_READS_OF_A_WRITE = 3 };
    return job->header.duties & QS_EXPECT_WRITE &&
           now->writes_due > (now->batch_position ? 0 : MOST_READS_OF_A_WRITE) &&
           !QS_SHARED(job->header.pass->batch.serves_unwritten);
}

/* For attention that misses a write. A dummy run has no sequence to serve. */
QS_INLINE void qs_note_unwritten_read(const struct qs_job *job)
{
    if (qs_reads_cache(&job->header.rows) && qs_classify_row(job, 0) != QS_COUNTED)
        return;
    job->header.pass->batch.serves_unwritten = true;
    qs_note_unclassed_pass(job, job->header.site);
}

QS_INLINE void qs_note_first_request(const struct qs_job *job, uint32_t position)
{
    const struct qs_job_header *header = &job->header;
    qs_restart_schedules(job);
    QS_SHARED(header->mailbox->served_after) = position;
    qs_fence_to_host();
    QS_SHARED(header->mailbox->served) =
        header->in_graph ? QS_SERVED_IN_GRAPH : header->write_number;
    qs_fence();
}

/* As qs_label_batch needs it: attention has no slots, but any live row of it serves a request. */
QS_INLINE int64_t qs_slot_for_label(const struct qs_job *job, uint32_t row, bool by_slots)
{
    if (row >= job->header.row_count)
        return -1;
    if (by_slots)
        return qs_given_slot(job, row);
    if (qs_writes_cache(&job->header.rows))
        return qs_slot_of_row(job, row);
    return qs_classify_row(job, row) == QS_COUNTED ? 1 : -1;
}

/* Copies the op's mask, which may be freed before the pass is over. Run by one whole block.
 * Returns, to the leader, whether this is the first request. `by_slots` is a constant, which may be
 * true if the op is given its slots. */
QS_INLINE bool qs_label_batch(const struct qs_job *job, struct qs_snapshot *now, bool by_slots)
{
    struct qs_memory *memory = job->header.memory;
    struct qs_pass *pass = job->header.pass;
    struct qs_site_memory *site = qs_site(job);
    uint64_t rows = job->header.row_count;
    /* Between the pieces of a graph, an op is given the batch without the projections' padding. */
    if (!job->header.in_graph && QS_SHARED(pass->weight_rows) > rows)
        rows = QS_SHARED(pass->weight_rows);
    uint32_t live_rows = 0, live_count = 0;
    uint32_t last_rows = QS_SHARED(pass->batch.rows), last_writer = QS_SHARED(pass->batch.writer);
    uint32_t stored_slot = QS_SHARED(site->stored_slot);
    bool had_served = QS_SHARED(memory->has_served), serves = false;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t row = thread; row < rows && row < QS_MAX_BATCH_ROWS; row += QS_THREADS) {
            int64_t slot = qs_slot_for_label(job, row, by_slots);
            bool live = qs_classify_slot(&job->header.rows, slot) == QS_COUNTED;
            pass->live[row] = live;
            live_rows = live && row >= live_rows ? row + 1 : live_rows;
            live_count += live;
            serves |= live && slot > 0;
            if (live && row == 0)
                site->last_slot = (uint32_t)slot + 1;
            /* If it writes NaN there again, the report will say so. */
            if (live && slot == stored_slot)
                site->stored_by = QS_NO_SITE;
        }
    }
    live_rows = qs_max_in_block(live_rows);
    live_count = qs_sum_in_block(live_count);
    serves = qs_any_in_block(serves);
    if (!qs_leads_block())
        return false;
    site->earlier_writer = job->header.writer;
    /* A model with no checked weight has only its writes to count its steps by. */
    if (!now->position && (!last_writer || job->header.site <= last_writer))
        qs_count(job, QS_STEPS);
    bool begins_pass = last_rows && job->header.site <= last_writer;
    if (begins_pass)
        pass->position = now->position = 0;
    now->batch_position = now->position;
    now->writes_due = 0;
    struct qs_batch batch = {rows <= QS_MAX_BATCH_ROWS ? (uint32_t)rows : 0,
                             (uint32_t)job->header.row_count,
                             live_rows,
                             live_count,
                             now->position,
                             job->header.site,
                             0,
                             false,
                             begins_pass,
                             false};
    pass->batch = batch;
    memory->has_labels = true;
    if (serves)
        memory->has_served = true;
    if (serves && !had_served)
        qs_note_first_request(job, now->position);
    if (rows > QS_MAX_BATCH_ROWS)
        qs_note_unclassed_pass(job, job->header.site);
    return serves && !had_served;
}
