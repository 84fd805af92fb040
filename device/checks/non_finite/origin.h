/* One fault, one report. The first op in stream order that holds NaN or infinity becomes the
 * origin, and non-finite activations after it are its consequences until it runs clean. */
#pragma once

#include "device/protocol/job.h"

/* An origin that stops running, say in a model that was unloaded, must not hide faults for ever:
 * it covers this many runs of a site each time it fires. */
enum { QS_RUNS_COVERED = 2 };

/* Whether a new pass has begun since the origin fired, this op included. */
QS_INLINE bool qs_origin_is_of_last_pass(const struct qs_job *job)
{
    const struct qs_origin *origin = &job->header.pass->origin;
    uint32_t position = job->header.position;
    return origin->is_of_last_pass ||
           (position && (2 * position < origin->place || position <= origin->next_position));
}

/* Whether the origin has fired in this pass, in front of the op. */
QS_INLINE bool qs_origin_is_upstream(const struct qs_job *job)
{
    const struct qs_origin *origin = &job->header.pass->origin;
    return origin->site && origin->site != job->header.site && qs_place(job) >= origin->place &&
           !qs_origin_is_of_last_pass(job);
}

/* Called once for each run of a site that begins under an origin. An origin ends when the next pass
 * reaches its place, where another kernel may run this time. */
QS_INLINE void qs_origin_note_run(const struct qs_job *job)
{
    struct qs_origin *origin = &job->header.pass->origin;
    struct qs_site_memory *site = qs_site(job);
    origin->is_of_last_pass = qs_origin_is_of_last_pass(job);
    if (!origin->next_position)
        origin->next_position = job->header.position;
    if (origin->site == job->header.site ||
        (origin->is_of_last_pass && qs_place(job) >= origin->place)) {
        if (origin->is_weight &&
            (origin->site == job->header.site || qs_place(job) == origin->place))
            site->weight_origin_run = (uint32_t)qs_this_run(job);
        origin->site = QS_NO_SITE;
    }
    if (site->origin_serial != origin->serial) {
        site->origin_serial = origin->serial;
        site->runs_under_origin = 1;
    } else if (site->runs_under_origin <= QS_RUNS_COVERED) {
        /* A site that has been clean since the origin fired is not downstream of it. */
        site->runs_under_origin +=
            site->last_nonfinite_run != (uint32_t)site->runs ? QS_RUNS_COVERED : 1;
    }
}

/* One fault fires at its own site and, in later passes, where its NaN is read from a cache. What
 * lies out of reach of the one may not be out of reach of the other. */
QS_INLINE uint32_t qs_origin_key(const struct qs_origin *origin)
{
    return origin->blamed * 0x9E3779B1U + origin->place;
}

/* For a run that was clean while the origin stood. Branches run side by side, so that alone does
 * not show that the origin's values have stopped. A whole layer of clean ops does. */
QS_INLINE void qs_origin_note_clean_run(const struct qs_job *job)
{
    enum { WRITES_ROUND_A_LAYER = 2 };
    struct qs_origin *origin = &job->header.pass->origin;
    if (qs_place(job) < origin->place)
        return;
    qs_site(job)->clean_under = qs_origin_key(origin);
    qs_site(job)->clean_under_spread = origin->has_spread;
    origin->has_clean_op = true;
    if (job->header.labels_batch && ++origin->clean_writes == WRITES_ROUND_A_LAYER)
        origin->site = QS_NO_SITE;
}

/* For a run that holds the origin's values. */
QS_INLINE void qs_origin_note_bad_run(const struct qs_job *job)
{
    job->header.pass->origin.has_clean_op = false;
    job->header.pass->origin.clean_writes = 0;
}

/* The site whose report explains non-finite activations in this job, or QS_NO_SITE. */
QS_INLINE uint32_t qs_origin_covering(const struct qs_job *job)
{
    struct qs_origin *origin = &job->header.pass->origin;
    const struct qs_site_memory *site = qs_site(job);
    /* A bad expert spoils nothing in a pass that gives it no token. */
    bool was_out_of_reach = site->clean_under == qs_origin_key(origin) &&
                            (site->clean_under_spread || !origin->has_spread);
    if (!origin->site ||
        (site->origin_serial == origin->serial && site->runs_under_origin > QS_RUNS_COVERED) ||
        (origin->has_clean_op && was_out_of_reach))
        return QS_NO_SITE;
    if (qs_place(job) >= origin->place)
        return origin->blamed;
    /* Earlier in the model than the origin: a new fault, unless a bad weight is still in place and
     * the model is fed its own output. */
    origin->fed_back = true;
    return origin->is_weight ? origin->blamed : QS_NO_SITE;
}

/* For an op with bad inputs and no origin: takes over one that another pass of this step has left.
 */
QS_INLINE void qs_adopt_origin(const struct qs_job *job)
{
    struct qs_memory *memory = job->header.memory;
    QS_ROLLED
    for (struct qs_pass *other = memory->passes; other < memory->passes + QS_MAX_PASSES; other++) {
        if (job->header.pass->origin.site || !other->origin.site ||
            (uint32_t)memory->counters[QS_STEPS] - other->origin.step >= QS_MAX_PASSES)
            continue;
        job->header.pass->origin = other->origin;
        other->origin.site = QS_NO_SITE;
    }
}

QS_INLINE void qs_set_origin(const struct qs_job *job, uint32_t site, uint32_t blamed,
                             uint32_t place, bool is_weight)
{
    struct qs_origin origin;
    memset(&origin, 0, sizeof origin);
    origin.site = site;
    origin.blamed = blamed;
    origin.serial = ++job->header.memory->origins;
    origin.step = (uint32_t)job->header.memory->counters[QS_STEPS];
    origin.place = place;
    origin.next_position = place % 2 ? 0 : place / 2;
    origin.is_weight = is_weight;
    origin.has_spread = !is_weight;
    job->header.pass->origin = origin;
}

/* For a run whose output is garbage, finite or not, from a fault that another check has reported.
 */
QS_INLINE void qs_origin_note_spoilt_run(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    if (header->pass->origin.site != header->site && !qs_origin_is_upstream(job))
        qs_set_origin(job, header->site, header->site, qs_place(job), false);
}
