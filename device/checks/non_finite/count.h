/* The dirty path of the scan: counts the bad elements of a share and finds the first, apart for
 * each grade of row. */
#pragma once

#include "device/common/rows.h"
#include "device/common/scan.h"

struct qs_counter_state {
    struct qs_grader grader;
    struct qs_tally tallies[QS_GRADE_COUNT];
};

QS_INLINE void qs_tally_locally(struct qs_tally *tally, enum qs_class found, uint64_t count,
                                uint64_t first)
{
    tally->count[found] += count;
    if (~first > tally->first_inverted[found])
        tally->first_inverted[found] = ~first;
}

/* For a chunk whose elements have one grade, and the logical indices from `index` on. */
QS_INLINE void qs_count_at_once(const struct qs_codes *codes, struct qs_chunk chunk, uint64_t index,
                                struct qs_tally *tally)
{
    QS_ROLLED
    for (int found = QS_NAN; found <= QS_INF; found++) {
        uint32_t count = 0, first_byte = 0;
        QS_UNROLL
        for (int i = 3; i >= 0; i--) {
            uint32_t bits = qs_elements_of_class(codes, chunk.word[i], (enum qs_class)found);
            count += qs_bits_set(bits);
            first_byte = bits ? 4 * i + qs_bits_set(~bits & (bits - 1)) / 8 : first_byte;
        }
        if (count)
            qs_tally_locally(tally, (enum qs_class)found, count,
                             index + (first_byte >> codes->bytes / 2));
    }
}

QS_INLINE void qs_count_span(const struct qs_job *job, const struct qs_operand *operand,
                             struct qs_span span, struct qs_counter_state *state)
{
    const struct qs_region *region = &operand->region;
    const struct qs_codes codes = region->codes;
    const uint32_t shift = codes.bytes / 2;
    uint64_t position = (span.run_number * region->run_bytes + (span.begin - span.run)) >> shift;
    if (span.end - span.begin == QS_CHUNK_BYTES) {
        struct qs_chunk chunk = qs_load_chunk(span.begin);
        if (!qs_chunk_is_dirty(&codes, chunk))
            return;
        if (region->row_major) {
            enum qs_grade grade = qs_grade_index(job, &state->grader, position);
            if (position + (QS_CHUNK_BYTES >> shift) <= state->grader.end) {
                qs_count_at_once(&codes, chunk, position, &state->tallies[grade]);
                return;
            }
        }
    }
    QS_ROLLED
    for (const uint8_t *at = span.begin; at < span.end; at += codes.bytes, position++) {
        enum qs_class found = qs_classify(&codes, qs_load_code(&codes, at));
        uint64_t index =
            found == QS_FINITE ? QS_NO_INDEX : qs_logical_index(region, &operand->shape, position);
        if (index != QS_NO_INDEX)
            qs_tally_locally(&state->tallies[qs_grade_index(job, &state->grader, index)], found,
                             region->copies, index);
    }
}

enum { QS_ALL_GRADES = (1 << QS_GRADE_COUNT) - 1 };

/* Run by whole warps. Returns whether the warp found anything, and adds it to the call's tallies if
 * `grades` has the bit of its grade. */
QS_COLD bool qs_count_share(const struct qs_job *job, uint32_t index, struct qs_share share,
                            uint32_t grades)
{
    const struct qs_operand *operand = &job->operands[index];
    const struct qs_region *region = &operand->region;
    struct qs_counter_state state;
    state.grader = qs_grader_for(job, index);
    memset(state.tallies, 0, sizeof state.tallies);
    for (uint32_t item = share.first; item < share.end; item += share.step) {
        QS_FOR_LANES (lane) {
            QS_ROLLED
            for (uint32_t slot = lane; slot < QS_TILE_CHUNKS; slot += QS_LANES)
                qs_count_span(
                    job, operand,
                    qs_tile_span(region, qs_whole(region), qs_tile_of(region, item), slot), &state);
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
        if (qs_reduce_warp(&count, &first_inverted) && grades >> grade & 1)
            qs_add_dirt(job->header.scratch, index, grade, found, count, ~first_inverted);
    }
    if (dirty && grades)
        qs_fence();
    return dirty;
}
