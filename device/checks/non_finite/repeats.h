/* The short way past a fault that lasts, whose NaN reaches every later op on every step. A call
 * that was only a consequence on its last run, and meets NaN again under an origin, is one again.
 * Its activations are then not counted, and it has nothing new to report. */
#pragma once

#include "device/checks/non_finite/origin.h"
#include "device/checks/non_finite/padding.h"
#include "device/checks/non_finite/weights.h"

QS_INLINE void qs_note_nonfinite_run(const struct qs_job *job)
{
    struct qs_site_memory *site = qs_site(job);
    site->nonfinite_runs += !qs_is_this_run(job, site->last_nonfinite_run);
    site->last_nonfinite_run = (uint32_t)qs_this_run(job);
}

/* From the report of a run that was counted. `counter` is the one that the run has added to. */
QS_INLINE void qs_note_consequence(const struct qs_job *job, bool is_consequence,
                                   enum qs_counter counter)
{
    struct qs_last_consequence last = {is_consequence, (uint8_t)counter, (uint8_t)qs_commands(job)};
    qs_site(job)->last_consequence = last;
}

/* In the job's turn. A KV write has to find the slot of its NaN. */
QS_INLINE bool qs_may_repeat_consequence(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    const struct qs_site_memory *site = qs_site(job);
    const struct qs_pass *pass = header->pass;
    uint32_t runs = (uint32_t)site->runs;
    return header->opens && !header->reported_early && !header->loading && !header->labels_batch &&
           site->last_consequence.is_valid && site->last_nonfinite_run == runs &&
           site->last_consequence.commands == (uint8_t)qs_commands(job) && !qs_recounts(job) &&
           qs_origin_is_upstream(job) && site->origin_serial != pass->origin.serial &&
           qs_origin_covering(job) && !pass->suspect.site && !pass->awaits_weights.site;
}

/* Whether the NaN that the scan has met in an operand shows that the op's input is bad. */
QS_INLINE bool qs_shows_bad_input(const struct qs_job *job, uint32_t index)
{
    const struct qs_batch *batch = &job->header.pass->batch;
    bool has_left_out_padding =
        batch->live_count == batch->live_rows && qs_rows_that_matter(job, index, 0) != QS_EVERY_ROW;
    return job->header.read >> index & 1 && (has_left_out_padding || !batch->padding_is_nonfinite);
}

/* By the leader of a block that has met NaN in an operand, in the job's turn. Returns whether it
 * need not count. If its operand cannot tell, it gives the job's other blocks some time to. */
QS_INLINE bool qs_repeats_consequence(const struct qs_job *job, uint32_t index)
{
    enum { TRIES = 32 };
    struct qs_scratch *scratch = job->header.scratch;
    if (job->header.constants >> index & 1)
        return false;
    bool may_repeat = qs_may_repeat_consequence(job);
    if (may_repeat && qs_shows_bad_input(job, index))
        QS_SHARED(scratch->repeats_consequence) = true;
    QS_ROLLED
    for (int tries = 0; may_repeat && tries < TRIES && !QS_SHARED(scratch->repeats_consequence);
         tries++)
        qs_yield();
    return QS_SHARED(scratch->repeats_consequence);
}

/* By the coordinator's leader, in place of the report: what that would have left behind. */
QS_INLINE void qs_repeat_consequence(const struct qs_job *job)
{
    struct qs_site_memory *site = qs_site(job);
    qs_note_nonfinite_run(job);
    qs_origin_note_bad_run(job);
    job->header.pass->origin.has_spread = true;
    qs_count(job, (enum qs_counter)site->last_consequence.counter);
}

/* For blocks that have counted before another found the call to be a consequence. */
QS_INLINE void qs_drop_counts_of_activations(const struct qs_job *job)
{
    struct qs_scratch *scratch = job->header.scratch;
    QS_ROLLED
    for (int row_class = 0; row_class < QS_ROW_CLASS_COUNT; row_class++) {
        uint32_t counted = qs_nonfinite_operands(scratch, (enum qs_row_class)row_class) &
                           ~(uint32_t)job->header.constants;
        QS_FOR_OPERANDS (i, counted)
            memset(&scratch->of[i].tallies[row_class], 0, sizeof(struct qs_tally));
        scratch->nonfinite &= ~((uint64_t)counted << row_class * QS_MAX_OPERANDS);
    }
}
