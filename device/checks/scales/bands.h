/* Whole bands of scales that are zero over real codes. Underflow takes a block here and there, so
 * these were never loaded or have been wiped. A band runs across a matrix, or down it. A thread
 * takes a band at a time, and a healthy one costs it one load. */
#pragma once

#include "device/checks/scales/values.h"

/* Swizzling and repacking move scales within tiles of up to 128 rows or columns. Unless a scale's
 * place is known exactly, a narrower band of padding could be taken to lie over real codes. */
enum { QS_NARROW_BAND = 32, QS_WIDE_BAND = 128 };

/* Counted in scales. Rows run on from one matrix to the next. */
struct qs_band {
    uint32_t top, left, rows, columns;
};

/* Only the live rows of a sample count. */
QS_COLD bool qs_band_is_zeroed(const struct qs_job *job, const struct qs_scaled_tensor *scaled,
                               struct qs_band band)
{
    struct qs_row_classifier classifier = qs_classifier_for(job, scaled->scale_operand);
    uint32_t across = qs_blocks_across(scaled);
    bool has_real_code = false;
    QS_ROLLED
    for (uint32_t i = 0; i < QS_EVIDENCE_SAMPLES; i++) {
        uint64_t chance = qs_mix(i, 1);
        uint32_t row = band.top + (uint32_t)((uint64_t)i * band.rows / QS_EVIDENCE_SAMPLES);
        uint32_t number = row * across + band.left + (uint32_t)(chance >> 32) % band.columns;
        if (qs_classify_index(job, &classifier, qs_scale_index(job, scaled, number)) != QS_COUNTED)
            continue;
        if (qs_scale_code(scaled, number))
            return false;
        struct qs_covered block = qs_covered_by(scaled, number);
        const uint8_t *codes =
            qs_row_at(&scaled->data, block.top + (uint32_t)(chance >> 40) % block.rows);
        uint32_t column = block.left + (uint32_t)(chance >> 8) % block.columns;
        has_real_code |= qs_is_real_code((enum qs_format)scaled->data.format,
                                         qs_code_in_row(&scaled->data, codes, column));
    }
    return has_real_code;
}

/* A last band that would be
 * short overlaps the one before. */
QS_INLINE void qs_check_band(const struct qs_job *job, uint32_t index, uint32_t matrix,
                             bool runs_down, uint32_t start, uint32_t width)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    uint32_t across = qs_blocks_across(scaled), down = qs_blocks_down(scaled);
    uint32_t extent = runs_down ? across : down, first = qs_least(start, extent - width);
    struct qs_band of_rows = {matrix * down + first, 0, width, across},
                   of_columns = {matrix * down, first, down, width},
                   band = runs_down ? of_columns : of_rows;
    uint32_t corner = band.top * across + band.left;
    if (qs_scale_code(scaled, corner) || !qs_band_is_zeroed(job, scaled, band))
        return;
    struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    qs_add(&tally->in_zeroed_bands[runs_down],
           qs_least(width, extent - start) * (runs_down ? down : across));
    qs_raise(&tally->band_inverted, ~(uint32_t)qs_scale_index(job, scaled, corner));
}

/* Run by one whole block. */
QS_COLD void qs_check_bands(const struct qs_job *job, uint32_t index)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    uint32_t across = qs_blocks_across(scaled), down = qs_blocks_down(scaled);
    bool is_exact = scaled->flags & QS_PLACES_ARE_EXACT;
    uint32_t height =
        qs_least(down, ((is_exact ? QS_NARROW_BAND : QS_WIDE_BAND) - 1) / scaled->block_rows + 1);
    uint32_t width = qs_least(across, is_exact ? 1 : QS_WIDE_BAND);
    bool has_columns = qs_is_constant_scale(job, scaled) &&
                       scaled->matrix_rows >= (scaled->flags & QS_IS_REPACKED ? 2 : QS_NARROW_BAND);
    uint32_t of_rows = (down - 1) / height + 1;
    uint32_t each = of_rows + (has_columns ? (across - 1) / width + 1 : 0);
    uint32_t total = qs_matrices(scaled) * each;
    uint32_t *claimed = &QS_TALLY(scales, job, index)->parts_claimed;
    for (uint32_t first; (first = qs_claim(claimed, QS_THREADS)) < total;) {
        QS_FOR_THREADS (thread) {
            uint32_t number = first + thread, band = number % each;
            bool runs_down = band >= of_rows;
            if (number < total)
                qs_check_band(job, index, number / each, runs_down,
                              runs_down ? (band - of_rows) * width : band * height,
                              runs_down ? width : height);
        }
    }
}
