/* The last step of a call that has met something: one thread reports what all the blocks have added
 * up, and leaves the scratch empty. */
#pragma once

#include "device/checks/non_finite/verdict.h"
#include "device/dispatch.h"

/* Returns whether there is an error. */
QS_COLD bool qs_report_call(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_scratch *scratch = header->scratch;
    qs_fence();
    uint32_t by_row = qs_reads_cache(&header->rows) ? ~(uint32_t)header->caches : ~0U;
    uint32_t counted = qs_nonfinite_operands(scratch, QS_COUNTED);
    uint32_t padding = qs_nonfinite_operands(scratch, QS_PADDING);
    uint32_t null_slot = qs_nonfinite_operands(scratch, QS_NULL_SLOT);
    bool is_error = header->pass->awaits_weights.site == header->site &&
                    qs_blame_after_weights(job, counted & header->weights);
    is_error |= (counted || header->pass->suspect.site || scratch->reads_stored_nan) &&
                qs_report_counted(job);
    if (header->kv.checked)
        is_error |= qs_report_kv_scales(job);
    if (padding & by_row)
        qs_report_padding(job, padding & by_row);
    if (null_slot & by_row)
        qs_report_null_slot(job, null_slot & by_row);
    is_error |= scratch->pending && qs_report_checks(job);
    is_error |= scratch->has_drifted && qs_report_drift(job);

    qs_empty_tallies(scratch, counted | padding | null_slot);
    QS_FOR_OPERANDS (i, header->sampled)
        scratch->swept[i] = 0;
    scratch->nonfinite = scratch->slack_inverted = scratch->bad_padding = 0;
    scratch->reads_stored_nan = scratch->cache_is_replaced = scratch->blames_parameter = false;
    scratch->kv_writer = QS_NO_SITE;
    return is_error;
}

/* After the last report of a run that took the slow path. */
QS_COLD void qs_review_slow_run(const struct qs_job *job)
{
    struct qs_pass *pass = job->header.pass;
    if (job->header.scratch->misreads_scales)
        qs_origin_note_spoilt_run(job);
    else if (pass->origin.site && !qs_is_this_run(job, qs_site(job)->last_nonfinite_run) &&
             !qs_is_dummy_run(job))
        qs_origin_note_clean_run(job);
    qs_publish_default_outcome(job);
    if (job->header.scratch->was_due)
        qs_schedule_next_turn(job);
    job->header.scratch->was_due = job->header.scratch->misreads_scales = false;
}
