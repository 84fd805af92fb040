/* The slow path of the coordinator. It finishes a job that has met something, or that runs behind
 * an origin or a suspect. */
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
    if (qs_leads_block() && header->duties & QS_EXPECT_WRITE) {
        struct qs_snapshot now = qs_take_snapshot(job);
        if (qs_misses_write(job, &now))
            qs_note_unwritten_read(job);
    }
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
