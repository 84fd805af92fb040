/* Finite scales that no quantizer should have made: negative, zero or subnormal over data, or not a
 * power of two for a kernel that keeps only the exponent. */
#pragma once

#include "device/checks/scales/tally.h"

enum { QS_SCALES_PER_CLAIM = 16 * QS_THREADS, QS_EVIDENCE_SAMPLES = 256 };

/* The result's top bit is set for a scale that is negative, zero or subnormal. */
QS_INLINE uint32_t qs_oddness(uint32_t bits)
{
    return bits | (bits - (QS_FRACTION_BITS + 1));
}

/* The clean path, for FP32 scales that are padded with ones. An odd scale is checked on this run.
 */
QS_INLINE bool qs_has_odd_scale(const struct qs_job *job, uint32_t index, struct qs_tile scales)
{
    uint32_t odd = 0;
    QS_UNROLL
    for (int i = 0; i < 4 * QS_CHUNKS_PER_THREAD; i++)
        odd |= qs_oddness(scales.chunks[i / 4].word[i % 4]);
    return odd >> 31 || (job->header.exponents >> index & 1 && odd & QS_FRACTION_BITS);
}

/* The values that one scale covers. */
struct qs_covered {
    uint32_t top, left, rows, columns;
};

QS_INLINE struct qs_covered qs_covered_by(const struct qs_scaled_tensor *scaled, uint32_t number)
{
    uint32_t across = qs_blocks_across(scaled), down = qs_blocks_down(scaled);
    uint32_t top = number / across % down * scaled->block_rows;
    uint32_t left = number % across * scaled->block_columns;
    struct qs_covered block = {top + number / across / down * scaled->matrix_rows, left,
                               qs_least(scaled->block_rows, scaled->matrix_rows - top),
                               qs_least(scaled->block_columns, scaled->columns - left)};
    return block;
}

QS_INLINE bool qs_is_written_scale(const struct qs_job *job, const struct qs_scaled_tensor *scaled)
{
    return job->operands[scaled->scale_operand].label.role == QS_OUTPUT_SCALE;
}

QS_INLINE bool qs_is_asserted(const struct qs_job *job, const struct qs_scaled_tensor *scaled)
{
    return job->header.op_asserts && scaled->flags & QS_IS_ASSERTED;
}

/* A large block is sampled, along its diagonal. */
QS_COLD bool qs_covers_data(const struct qs_scaled_tensor *scaled, uint32_t number, bool only_real)
{
    struct qs_covered block = qs_covered_by(scaled, number);
    enum qs_format format = (enum qs_format)scaled->data.format;
    uint64_t rows = block.rows, columns = block.columns;
    bool is_sampled = rows * columns > QS_EVIDENCE_SAMPLES;
    QS_ROLLED
    for (uint32_t i = 0; i < QS_EVIDENCE_SAMPLES && i < rows * columns; i++) {
        uint64_t row = is_sampled ? i * rows / QS_EVIDENCE_SAMPLES : i / columns;
        uint64_t column = is_sampled ? i * columns / QS_EVIDENCE_SAMPLES : i % columns;
        const uint8_t *codes = qs_row_at(&scaled->data, block.top + (uint32_t)row);
        uint32_t code = qs_code_in_row(&scaled->data, codes, block.left + (uint32_t)column);
        if (only_real ? qs_is_real_code(format, code) : qs_is_evidence(format, code))
            return true;
    }
    return false;
}

/* QS_FLAW_COUNT if it has none. */
QS_INLINE enum qs_flaw qs_flaw_of(const struct qs_job *job, const struct qs_scaled_tensor *scaled,
                                  uint32_t number, uint32_t code)
{
    enum qs_format format = (enum qs_format)scaled->scales.format;
    enum qs_scale_class found = qs_classify_scale(format, code);
    if (found == QS_SCALE_NEGATIVE)
        return QS_NEGATIVE;
    if (found == QS_SCALE_USUAL) {
        bool is_cut = qs_cuts_scales(scaled, job->header.generation);
        return is_cut && qs_bits_of_float(qs_decode(format, code)) & QS_FRACTION_BITS
                   ? QS_FRACTIONAL
                   : QS_FLAW_COUNT;
    }
    /* A quantizer may underflow, but then writes no real code. */
    if (qs_is_written_scale(job, scaled))
        return !code && qs_covers_data(scaled, number, true) ? QS_VANISHED : QS_FLAW_COUNT;
    /* A static scale is there for data, though this run may have none. A weight may be padding. */
    bool is_needed =
        scaled->data.base
            ? qs_covers_data(scaled, number, false)
            : (job->header.constants & ~job->header.weights) >> scaled->scale_operand & 1;
    if (!is_needed)
        return QS_FLAW_COUNT;
    return found == QS_SCALE_ZERO ? QS_VANISHED : QS_SUBNORMAL;
}

/* Keys sort as their floats do. */
QS_INLINE uint32_t qs_sort_key(float value)
{
    uint32_t bits = qs_bits_of_float(value);
    return bits >> 31 ? ~bits : bits | 1U << 31;
}

QS_INLINE float qs_float_of_sort_key(uint32_t key)
{
    return qs_float_of_bits(key >> 31 ? key & INT32_MAX : ~key);
}

QS_INLINE void qs_check_scale(const struct qs_job *job, const struct qs_scaled_tensor *scaled,
                              uint32_t number, struct qs_row_classifier *classifier,
                              struct qs_scales_tally *own)
{
    uint32_t code = qs_scale_code(scaled, number);
    float scale = qs_decode((enum qs_format)scaled->scales.format, code);
    bool is_constant = qs_is_constant_scale(job, scaled);
    enum qs_flaw flaw = QS_FLAW_COUNT;
    if (qs_is_finite(scale) &&
        (is_constant ||
         qs_classify_index(job, classifier, qs_scale_index(job, scaled, number)) == QS_COUNTED)) {
        own->largest = qs_most(own->largest, qs_sort_key(scale));
        own->least_inverted = qs_most(own->least_inverted, ~qs_sort_key(scale));
        flaw = qs_flaw_of(job, scaled, number, code);
    }
    /* An assertion knows no padding and no warm-up. NaN is left to the scan where that counts it.
     */
    if (qs_is_asserted(job, scaled) && code & ~(uint32_t)QS_FLOAT_INF &&
        (qs_is_finite(scale) || (!is_constant && job->header.checks_every_scale)))
        flaw = scale < 0 ? QS_NEGATIVE : QS_FRACTIONAL;
    if (flaw == QS_FLAW_COUNT)
        return;
    own->count[flaw]++;
    own->first_inverted[flaw] =
        qs_most(own->first_inverted[flaw], ~(uint32_t)qs_scale_index(job, scaled, number));
}

QS_INLINE void qs_raise_by_warp(uint32_t *maximum, uint64_t own)
{
    uint64_t unused = 0;
    if (qs_reduce_warp(&unused, &own) && own)
        qs_raise(maximum, (uint32_t)own);
}

/* Run by one whole block. Returns whether it was the first to come. */
QS_COLD bool qs_check_scales(const struct qs_job *job, uint32_t index)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    struct qs_row_classifier classifier = qs_classifier_for(job, scaled->scale_operand);
    struct qs_scales_tally own;
    memset(&own, 0, sizeof own);
    uint32_t total = qs_scale_count(scaled);
    bool is_first = false;
    for (uint32_t first; (first = qs_claim(&tally->scales_claimed, QS_SCALES_PER_CLAIM)) < total;) {
        is_first |= first == 0;
        QS_FOR_THREADS (thread) {
            QS_ROLLED
            for (uint32_t i = first + thread; i < qs_least(total, first + QS_SCALES_PER_CLAIM);
                 i += QS_THREADS)
                qs_check_scale(job, scaled, i, &classifier, &own);
        }
    }
    QS_ROLLED
    for (int flaw = 0; flaw <= QS_SUBNORMAL; flaw++)
        qs_add_flaw(tally, (enum qs_flaw)flaw, own.count[flaw], own.first_inverted[flaw]);
    qs_raise_by_warp(&tally->largest, own.largest);
    qs_raise_by_warp(&tally->least_inverted, own.least_inverted);
    return is_first;
}
