/* The slack that kernels load along with an operand: the gaps between its rows, and the padding of
 * swizzled scales. NaN there is no fault, but it is the suspect if the output is bad. */
#pragma once

#include "device/common/scan.h"

/* Kernels load K in tiles of up to this many bytes. */
enum { QS_K_TILE_BYTES = 128 };

/* Where the slack behind each run ends. Only gaps between two runs are read: those are surely
 * inside the allocation. */
QS_INLINE int64_t qs_end_of_gap(const struct qs_region *region)
{
    int64_t end = qs_round_up((int64_t)region->run_bytes, QS_K_TILE_BYTES);
    return end < region->outer_stride[0] ? end : region->outer_stride[0];
}

QS_INLINE bool qs_has_gaps(const struct qs_region *region)
{
    return region->runs > 1 && (int64_t)region->run_bytes < qs_end_of_gap(region);
}

QS_INLINE bool qs_has_slack(const struct qs_operand *operand)
{
    const struct qs_region *region = &operand->region;
    return region->layout == QS_STRIDED
               ? qs_has_gaps(region)
               : region->run_bytes / region->codes.bytes != qs_elements_from(&operand->shape, 0);
}

QS_INLINE bool qs_is_nonfinite_at(const struct qs_region *region, const uint8_t *at)
{
    return at >= region->base &&
           qs_classify(&region->codes, qs_load_code(&region->codes, at)) != QS_FINITE;
}

QS_INLINE void qs_note_slack(const struct qs_job *job, uint32_t index, const uint8_t *at)
{
    uint64_t offset = (uint64_t)(at - job->operands[index].region.base);
    qs_raise(&job->header.scratch->slack_inverted, ~(offset * QS_MAX_OPERANDS + index));
}

QS_INLINE void qs_search_swizzle_padding(const struct qs_job *job, uint32_t index, uint32_t thread)
{
    const struct qs_operand *operand = &job->operands[index];
    const struct qs_region *region = &operand->region;
    QS_ROLLED
    for (uint64_t position = thread; position < region->run_bytes / region->codes.bytes;
         position += QS_THREADS) {
        const uint8_t *at = region->base + position * region->codes.bytes;
        if (qs_is_nonfinite_at(region, at) &&
            qs_unswizzle(region, &operand->shape, position) == QS_NO_INDEX) {
            qs_note_slack(job, index, at);
            return;
        }
    }
}

/* The address of the first non-finite value in this thread's gaps, or null. */
QS_INLINE const uint8_t *qs_search_gaps(const struct qs_region *region, uint32_t thread)
{
    QS_ROLLED
    for (uint32_t run = thread; run < region->runs; run += QS_THREADS) {
        const uint8_t *start = qs_run_address(region, run);
        int64_t end = (run + 1) % region->outer_extent[0] ? qs_end_of_gap(region) : 0;
        QS_ROLLED
        for (int64_t at = (int64_t)region->run_bytes; at < end; at += region->codes.bytes)
            if (qs_is_nonfinite_at(region, start + at))
                return start + at;
    }
    return NULL;
}

/* Run by one whole block. With `notes` it leaves the first non-finite value in the scratch.
 * Without, it returns whether this thread may have met one. */
QS_INLINE bool qs_search_slack(const struct qs_job *job, uint32_t index, bool notes)
{
    const struct qs_region *region = &job->operands[index].region;
    if (!qs_has_slack(&job->operands[index]))
        return false;
    bool met = false;
    QS_FOR_THREADS (thread) {
        const uint8_t *at = region->layout == QS_STRIDED ? qs_search_gaps(region, thread) : NULL;
        met |= at != NULL;
        if (notes && at)
            qs_note_slack(job, index, at);
        if (notes && region->layout != QS_STRIDED)
            qs_search_swizzle_padding(job, index, thread);
    }
    struct qs_share all = {0, region->tiles, 1};
    return met || (!notes && region->layout != QS_STRIDED &&
                   qs_share_has_nonfinite(region, region->even_rows, qs_whole(region), all));
}

/* In the pre-op job, for want of a chance to look once the output is known. */
QS_INLINE bool qs_search_slack_early(const struct qs_job *job, bool notes)
{
    bool met = false;
    QS_ROLLED
    QS_FOR_OPERANDS (i, qs_inputs_that_are_gone(&job->header))
        met |= !qs_is_gated_off(&job->operands[i]) && qs_search_slack(job, i, notes);
    return met;
}

/* As qs_search_slack_early without notes, where each input that has slack is strided and has even
 * rows. */
QS_INLINE bool qs_even_gaps_have_nonfinite(const struct qs_job *job)
{
    bool met = false;
    QS_ROLLED
    QS_FOR_OPERANDS (i, qs_inputs_that_are_gone(&job->header)) {
        const struct qs_region *region = &job->operands[i].region;
        if (!qs_has_gaps(region) || qs_is_gated_off(&job->operands[i]))
            continue;
        uint32_t words = (uint32_t)(qs_end_of_gap(region) - region->run_bytes) / sizeof(uint32_t);
        struct qs_share all = {0, 0, 1};
        QS_FOR_THREADS (thread) {
            QS_ROLLED
            QS_FOR_SHARE (word, all, thread, (region->runs - 1) * words) {
                const uint8_t *gap =
                    region->base + word / words * region->outer_stride[0] + region->run_bytes;
                struct qs_chunk loaded = {{qs_load_word(gap + word % words * sizeof(uint32_t))}};
                met |= qs_chunk_has_nonfinite(&region->codes, loaded);
            }
        }
    }
    return met;
}
