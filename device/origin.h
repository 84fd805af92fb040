/* One fault, one report. The first dirty op in stream order becomes the origin, and non-finite
 * activations after it are its consequences until it runs clean. */
#pragma once

#include "job.h"

/* An origin that stops running, say in a model that was unloaded, must not hide faults for ever:
 * it covers this many runs of a site each time it fires. */
enum { QS_RUNS_COVERED = 2 };

/* Called once per run of a site, when its inputs have been scanned. */
QS_INLINE void qs_origin_note_run(const struct qs_job *job, struct qs_site_memory *site, bool dirty)
{
    struct qs_memory *memory = job->header.memory;
    uint32_t serial = QS_SHARED(memory->origin.serial);
    bool is_origin = QS_SHARED(memory->origin.site) == job->header.site;
    site->was_weight_origin = is_origin && QS_SHARED(memory->origin.is_weight);
    if (is_origin)
        memory->origin.site = QS_NO_SITE;

    if (QS_SHARED(site->origin_serial) != serial) {
        site->origin_serial = serial;
        site->runs_under_origin = 1;
    } else if (QS_SHARED(site->runs_under_origin) <= QS_RUNS_COVERED) {
        /* A site that has been clean since the origin fired is not downstream of it. */
        bool was_clean = QS_SHARED(site->last_dirty_run) != QS_SHARED(site->runs);
        site->runs_under_origin += was_clean ? QS_RUNS_COVERED : 1;
    }
    if (!dirty)
        memory->last_clean = job->header.site;
}

/* The site of the origin that explains dirty activations in this job, or QS_NO_SITE. */
QS_INLINE uint32_t qs_origin_covering(const struct qs_job *job, const struct qs_site_memory *site)
{
    struct qs_origin *origin = &job->header.memory->origin;
    if (!origin->site || site->runs_under_origin > QS_RUNS_COVERED)
        return QS_NO_SITE;
    if (!job->header.position || job->header.position >= origin->position)
        return origin->site;
    /* Earlier in the model than the origin: a new fault, unless a bad weight is still in place and
     * the model is fed its own output. */
    origin->fed_back = true;
    return origin->is_weight ? origin->site : QS_NO_SITE;
}

QS_INLINE void qs_become_origin(const struct qs_job *job, bool is_weight)
{
    struct qs_origin *origin = &job->header.memory->origin;
    origin->site = job->header.site;
    origin->position = job->header.position;
    origin->is_weight = is_weight;
    origin->fed_back = false;
    origin->serial++;
}
