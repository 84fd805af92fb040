/* Calls the checks of checks.def. A check's file defines its structs qs_NAME_tally (all zeros is
 * empty) and qs_NAME_payload, and these functions, in which `index` is the slot of its arguments:
 *
 *   bool qs_NAME_precheck(job, index, share)
 *       On every run, and inline. Whether this thread wants the block to run the check. A run that
 *       is due on the schedule does so in any case.
 *   bool qs_NAME_run(job, index, share, tally)
 *       By one whole block, which adds to the tally with atomics. Whether this thread has left
 *       something to report.
 *   bool qs_NAME_report(job, index, tally)
 *       By one thread, once all the call's blocks are done. Whether there is an error. */
#pragma once

#include <assert.h>

#include "device_checks.h" /* every header in device/checks/, as the build lists them */

#define QS_CHECK(id, name, level, planned, runs)                                                   \
    QS_IF_PLANNED(runs, static_assert(sizeof(struct qs_##name##_tally) <=                          \
                                              sizeof(((struct qs_scratch *)0)->of[0]) &&           \
                                          sizeof(struct qs_##name##_payload) <=                    \
                                              sizeof(((struct qs_record *)0)->values),             \
                                      #name);)
#include "device/protocol/checks.def"

QS_INLINE bool qs_site_is_due(const struct qs_job *job)
{
    return qs_is_due(job, (uint32_t)QS_SHARED(qs_site(job)->runs));
}

/* A barrier. */
QS_INLINE bool qs_check_wants_run(const struct qs_job *job, uint32_t number, struct qs_share share)
{
    const struct qs_planned_check planned = job->header.checks[number];
    bool wants = false, is_due = qs_site_is_due(job);
#define QS_CHECK(id, name, level, when, runs)                                                      \
    QS_IF_TASK(runs, if (planned.check == QS_CHECK_##id) wants =                                   \
                         qs_##name##_precheck(job, planned.args, share);)
#include "device/protocol/checks.def"
    return qs_any_in_block(wants || is_due);
}

/* A barrier. Returns whether there is something to report. */
QS_INLINE bool qs_run_check(const struct qs_job *job, uint32_t number, struct qs_share share)
{
    const struct qs_planned_check planned = job->header.checks[number];
    bool is_pending = false;
#define QS_CHECK(id, name, level, when, runs)                                                      \
    QS_IF_TASK(runs, if (planned.check == QS_CHECK_##id) is_pending =                              \
                         qs_##name##_run(job, planned.args, share, QS_TALLY(name, job, number));)
#include "device/protocol/checks.def"
    bool is_due = qs_leads_block() && qs_site_is_due(job);
    if (is_due)
        job->header.scratch->was_due = true;
    if (is_pending || is_due)
        qs_or32(&job->header.scratch->pending, 1U << number);
    qs_fence();
    return qs_any_in_block(is_pending || is_due);
}

QS_INLINE void qs_empty_tallies(struct qs_scratch *scratch, uint32_t slots)
{
    QS_ROLLED
    QS_FOR_OPERANDS (i, slots)
        memset(&scratch->of[i], 0, sizeof scratch->of[i]);
}

/* Returns whether there is an error, and leaves the checks' tallies empty. */
QS_INLINE bool qs_report_checks(const struct qs_job *job)
{
    struct qs_scratch *scratch = job->header.scratch;
    const struct qs_planned_check *checks = job->header.checks;
    bool is_error = false;
#define QS_CHECK(id, name, level, when, runs)                                                      \
    QS_IF_PLANNED(                                                                                 \
        runs, QS_FOR_OPERANDS (i, scratch->pending) if (checks[i].check == QS_CHECK_##id)          \
                  is_error |= qs_##name##_report(job, checks[i].args, QS_TALLY(name, job, i));)
#include "device/protocol/checks.def"
    qs_empty_tallies(scratch, scratch->pending);
    uint32_t completed = qs_is_armed(job) ? scratch->pending : 0;
    QS_FOR_OPERANDS (i, completed)
        qs_count_completed(job, (enum qs_check)checks[i].check);
    scratch->pending = 0;
    scratch->met_odd_scale = false;
    return is_error;
}
