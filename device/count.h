/* The dirty path of the scan: counts the bad elements of a share and finds the first, apart for
 * each grade of row. */
#pragma once

#include "rows.h"
#include "scan.h"

struct qs_counter_state {
    struct qs_grader grader;
    struct qs_tally tallies[QS_GRADE_COUNT];
};

QS_INLINE void qs_count_span(const struct qs_job *job, const struct qs_operand *operand,
                             struct qs_span span, struct qs_counter_state *state)
{
    const struct qs_region *region = &operand->region;
    const struct qs_codes codes = region->codes;
    if (span.end - span.begin == QS_CHUNK_BYTES && !qs_chunk_is_dirty(&codes, qs_load_chunk(span.begin)))
        return;
    uint64_t position = (span.run_number * region->run_bytes + (span.begin - span.run)) >> codes.bytes / 2;
    for (const uint8_t *at = span.begin; at < span.end; at += codes.bytes, position++) {
        enum qs_class found = qs_classify(&codes, qs_load_code(&codes, at));
        uint64_t index = found == QS_FINITE ? QS_NO_INDEX : qs_logical_index(region, &operand->shape, position);
        if (index == QS_NO_INDEX)
            continue;
        struct qs_tally *tally = &state->tallies[qs_grade_index(job, &state->grader, index)];
        tally->count[found] += region->copies;
        if (~index > tally->first_inverted[found])
            tally->first_inverted[found] = ~index;
    }
}

/* Run by whole warps. Returns whether the warp found anything; with `records` it is also added to
 * the call's tallies. */
QS_COLD bool qs_count_share(const struct qs_job *job, uint32_t index, struct qs_share share, bool records)
{
    const struct qs_operand *operand = &job->operands[index];
    struct qs_counter_state state;
    state.grader = qs_grader_for(job, index);
    memset(state.tallies, 0, sizeof state.tallies);
    for (uint32_t item = share.first; item < share.end; item += share.step) {
        uint32_t tile = qs_tile_of(&operand->region, item);
        QS_FOR_LANES (lane) {
            if (!qs_lane_is_dirty(&operand->region, tile, lane))
                continue;
            QS_ROLLED
            for (uint32_t slot = lane; slot < QS_TILE_CHUNKS; slot += QS_LANES)
                qs_count_span(job, operand, qs_tile_span(&operand->region, tile, slot), &state);
        }
    }

    bool dirty = false;
    QS_ROLLED
    for (int which = 0; which < 2 * QS_GRADE_COUNT; which++) {
        enum qs_grade grade = (enum qs_grade)(which / 2);
        enum qs_class found = (enum qs_class)(which % 2);
        uint64_t count = state.tallies[grade].count[found];
        uint64_t first_inverted = state.tallies[grade].first_inverted[found];
        if (!qs_any_in_warp(count != 0))
            continue;
        dirty = true;
        if (qs_reduce_warp(&count, &first_inverted) && records)
            qs_add_dirt(job->header.scratch, index, grade, found, count, ~first_inverted);
    }
    if (dirty && records)
        qs_fence();
    return dirty;
}
