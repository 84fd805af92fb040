/* The slow path of the scan: counts the bad elements of a share and finds the first, apart for
 * each class of row. */
#pragma once

#include "device/common/rows.h"
#include "device/common/scan.h"
#include "device/common/tally.h"

struct qs_counter_state {
    struct qs_row_classifier classifier;
    struct qs_tally tallies[QS_ROW_CLASS_COUNT];
};

QS_INLINE void qs_count_span(const struct qs_job *job, const struct qs_operand *operand,
                             struct qs_span span, struct qs_counter_state *state)
{
    const struct qs_region *region = &operand->region;
    const struct qs_codes codes = region->codes;
    const uint32_t shift = codes.bytes / 2;
    uint64_t position = (span.run_number * region->run_bytes + (span.begin - span.run)) >> shift;
    if (span.end - span.begin == QS_CHUNK_BYTES) {
        struct qs_chunk chunk = qs_load_chunk(span.begin);
        if (!qs_chunk_has_nonfinite(&codes, chunk))
            return;
        if (region->row_major && !region->spare_bytes) {
            enum qs_row_class row_class = qs_classify_index(job, &state->classifier, position);
            if (position + (QS_CHUNK_BYTES >> shift) <= state->classifier.end) {
                qs_count_at_once(&codes, chunk, position, &state->tallies[row_class]);
                return;
            }
        }
    }
    QS_ROLLED
    for (const uint8_t *at = span.begin; at < span.end; at += codes.bytes, position++) {
        enum qs_class found = qs_classify(&codes, qs_load_code(&codes, at));
        uint64_t index =
            found == QS_FINITE ? QS_NO_INDEX : qs_logical_index(region, &operand->shape, position);
        if (index != QS_NO_INDEX && !qs_is_spare(region, index))
            qs_tally_locally(&state->tallies[qs_classify_index(job, &state->classifier, index)],
                             found, region->copies, index);
    }
}

enum { QS_ALL_ROW_CLASSES = (1 << QS_ROW_CLASS_COUNT) - 1 };

/* Run by whole warps. Returns whether the warp found anything, and adds it to the call's tallies if
 * `row_classes` has the bit of its class of row. */
QS_COLD bool qs_count_share(const struct qs_job *job, uint32_t index, struct qs_share share,
                            uint32_t row_classes)
{
    const struct qs_operand *operand = &job->operands[index];
    const struct qs_region *region = &operand->region;
    struct qs_counter_state state;
    state.classifier = qs_classifier_for(job, index);
    memset(state.tallies, 0, sizeof state.tallies);
    for (uint32_t item = share.first; item < share.end; item += share.step) {
        QS_FOR_THREADS (thread) {
            QS_ROLLED
            for (uint32_t slot = thread; slot < QS_TILE_CHUNKS; slot += QS_THREADS)
                qs_count_span(
                    job, operand,
                    qs_tile_span(region, qs_whole(region), qs_tile_of(region, item), slot), &state);
        }
    }

    bool bad = false;
    QS_ROLLED
    for (int which = 0; which < 2 * QS_ROW_CLASS_COUNT; which++) {
        enum qs_row_class row_class = (enum qs_row_class)(which / 2);
        enum qs_class found = (enum qs_class)(which % 2);
        uint64_t count = state.tallies[row_class].count[found];
        uint64_t first_inverted = state.tallies[row_class].first_inverted[found];
        if (!qs_any_in_warp(count != 0))
            continue;
        bad = true;
        if (qs_reduce_warp(&count, &first_inverted) && row_classes >> row_class & 1)
            qs_add_nonfinite(job->header.scratch, index, row_class, found, count, ~first_inverted);
    }
    if (bad && row_classes)
        qs_fence();
    return bad;
}
