/* The host reports a scale that does not fit its data, and plans this check for such a call alone.
 * It takes each run down the slow path, where the op becomes the origin of what it spoils. */
#pragma once

#include "device/protocol/job.h"

struct qs_scale_shape_tally {
    uint8_t unused;
};

struct qs_scale_shape_payload {
    uint8_t unused;
};

QS_INLINE bool qs_scale_shape_precheck(const struct qs_job *job, uint32_t index,
                                       struct qs_share share)
{
    (void)job, (void)index, (void)share;
    return true;
}

QS_INLINE bool qs_scale_shape_run(const struct qs_job *job, uint32_t index, struct qs_share share,
                                  struct qs_scale_shape_tally *tally)
{
    (void)index, (void)share, (void)tally;
    if (qs_leads_block())
        job->header.scratch->misreads_scales = true;
    return true;
}

QS_INLINE bool qs_scale_shape_report(const struct qs_job *job, uint32_t index,
                                     struct qs_scale_shape_tally *tally)
{
    (void)job, (void)index, (void)tally;
    return false;
}
