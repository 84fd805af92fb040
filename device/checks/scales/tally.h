/* What the parts of the scale check add up. */
#pragma once

#include "device/common/scale_access.h"

/* What the blocks of one call have found in one scaled tensor. All zeros is empty. */
struct qs_scales_tally {
    uint32_t count[QS_FLAW_COUNT], first_inverted[QS_FLAW_COUNT];
    uint32_t largest, least_inverted;       /* of the scales' keys */
    uint32_t scales_claimed, parts_claimed; /* matrices with shards, or bands */
    uint32_t codes;                         /* sampled, and not zero */
    union {
        uint32_t fingerprint;   /* of the shards' scales */
        uint32_t band_inverted; /* the first scale of the first zeroed band */
    };
    uint64_t stale_peak;         /* of the first stale matrix, under its inverted number */
    uint32_t in_zeroed_bands[2]; /* of rows, and of columns */
};

/* Run by whole warps. */
QS_INLINE void qs_add_flaw(struct qs_scales_tally *tally, enum qs_flaw flaw, uint64_t count,
                           uint64_t first_inverted)
{
    if (!qs_reduce_warp(&count, &first_inverted) || !count)
        return;
    qs_add(&tally->count[flaw], (uint32_t)count);
    qs_raise(&tally->first_inverted[flaw], (uint32_t)first_inverted);
}
