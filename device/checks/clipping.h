/* Values that a static scale cannot hold, measured from the source: the codes cannot tell a value
 * that was clipped from one that fits. That takes every value, so only some runs are measured.
 * NVFP4's global scale bounds its values in the same way, once the block scales are at their
 * largest. What it loses at the small end is left to flooring.h, as is an invalid one. */
#pragma once

#include "device/common/blocks.h"
#include "device/common/stats.h"

/* Shares of the values that are not zero. Calibration may well leave out a few outliers, and one
 * that takes them in pushes many small values under the least code. */
enum { QS_CLIPPED_PER_MILLE = 1, QS_FLUSHED_PER_MILLE = 500, QS_FEWEST_OUTSIDE = 4 };

/* A record's `detail`. */
enum qs_excess { QS_CLIPPED, QS_FLUSHED, QS_EXCESS_COUNT };

/* Of the values that are finite and not zero. */
struct qs_clipping_tally {
    uint64_t values, largest_code;
    uint64_t outside[QS_EXCESS_COUNT], first_inverted[QS_EXCESS_COUNT];
};

struct qs_clipping_payload {
    double amax, limit, scale, among;
};

QS_INLINE bool qs_has_invalid_static_scale(const struct qs_quantizer *quantizer)
{
    return quantizer->is_static && qs_global_of(quantizer, 0) <= 0;
}

QS_INLINE bool qs_clipping_precheck(const struct qs_job *job, uint32_t index, struct qs_share share)
{
    (void)share;
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    return job->header.is_deep || qs_has_invalid_static_scale(quantizer);
}

/* 0 if the global scale is unusable. */
QS_INLINE double qs_excess_limit(const struct qs_quantizer *quantizer, uint32_t row,
                                 enum qs_excess excess)
{
    /* Midway from the largest code to the one that would come next. */
    float clip_limit = !quantizer->is_static                 ? 7 * 448.0F
                       : quantizer->result.format == QS_E4M3 ? 464.0F
                                                             : 61440.0F;
    float flush_limit = quantizer->is_static ? quantizer->result_limit : 0;
    float global = qs_global_of(quantizer, row);
    return qs_is_usable_global(global) ? (excess == QS_CLIPPED ? clip_limit : flush_limit) *
                                             qs_global_factor(quantizer, global)
                                       : 0;
}

QS_INLINE void qs_measure_block(const struct qs_job *job, uint32_t index, struct qs_block block,
                                struct qs_clipping_tally *range)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    const struct qs_grid *source = &quantizer->source;
    const uint8_t *at = qs_block_in(job, index, source, block);
    const float limits[QS_EXCESS_COUNT] = {
        (float)qs_excess_limit(quantizer, block.row, QS_CLIPPED),
        (float)qs_excess_limit(quantizer, block.row, QS_FLUSHED)};
    if (!quantizer->is_static && !limits[QS_CLIPPED])
        return;
    QS_ROLLED
    for (uint32_t i = 0; i < block.values; i++, at += source->bits / 8) {
        uint32_t code = qs_grid_code(source, at) & source->magnitudes;
        float value = qs_decode((enum qs_format)source->format, code);
        if (!code || !qs_is_finite(value))
            continue;
        range->values++;
        qs_keep_larger(&range->largest_code, code);
        if (value <= limits[QS_CLIPPED] && value > limits[QS_FLUSHED])
            continue;
        enum qs_excess excess = value > limits[QS_CLIPPED] ? QS_CLIPPED : QS_FLUSHED;
        range->outside[excess]++;
        qs_keep_larger(&range->first_inverted[excess], ~(qs_block_index(quantizer, block) + i));
    }
}

QS_INLINE bool qs_is_over_limit(const struct qs_clipping_tally *range, enum qs_excess excess)
{
    uint64_t per_mille = excess == QS_CLIPPED ? QS_CLIPPED_PER_MILLE : QS_FLUSHED_PER_MILLE;
    return 1000 * range->outside[excess] > per_mille * range->values;
}

/* The whole is within the limits if each thread's part is. */
QS_COLD bool qs_clipping_run(const struct qs_job *job, uint32_t index, struct qs_share share,
                             struct qs_clipping_tally *range)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    uint32_t total = qs_block_count(quantizer);
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    struct qs_clipping_tally own;
    memset(&own, 0, sizeof own);
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        QS_FOR_SHARE (i, share, thread, total) {
            struct qs_block block = qs_block_numbered(job, index, i);
            if (qs_classify_index(job, &classifier, qs_block_index(quantizer, block)) == QS_COUNTED)
                qs_measure_block(job, index, block, &own);
        }
    }

    qs_add_pair(&range->values, &range->largest_code, own.values, own.largest_code);
    QS_ROLLED
    for (int excess = 0; excess < QS_EXCESS_COUNT; excess++)
        qs_add_pair(&range->outside[excess], &range->first_inverted[excess], own.outside[excess],
                    own.first_inverted[excess]);
    return qs_is_over_limit(&own, QS_CLIPPED) || qs_is_over_limit(&own, QS_FLUSHED) ||
           qs_has_invalid_static_scale(quantizer);
}

QS_INLINE void qs_post_range(const struct qs_job *job, uint32_t index,
                             const struct qs_clipping_tally *range)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    if (!quantizer->is_static || !range->values || !qs_is_certain(job, index) || !qs_is_armed(job))
        return;
    qs_measure_once(job, index, job->operands[index].label, false, QS_CLIPPED_AND_FLUSHED,
                    (double)range->outside[QS_CLIPPED] / (double)range->values,
                    (double)range->outside[QS_FLUSHED] / (double)range->values);
    const struct qs_label scale = quantizer->global_label;
    double factor = qs_global_factor(quantizer, qs_global_of(quantizer, 0));
    if (!scale.name || !qs_is_finite((float)factor) || job->header.kv.checked)
        return;
    /* The arguments take up the next slot too, so its bit is free to stand for the scale. */
    if (scale.role == QS_OUTPUT_SCALE)
        qs_measure_once(job, index + 1, scale, false, QS_LEAST_AND_LARGEST, factor, factor);
    else
        qs_follow_input_scale(job, QS_FOLLOWED_SCALES - 1, scale, true, factor, factor);
}

QS_COLD bool qs_clipping_report(const struct qs_job *job, uint32_t index,
                                struct qs_clipping_tally *range)
{
    qs_post_range(job, index, range);
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    uint64_t first_clipped = range->outside[QS_CLIPPED] ? ~range->first_inverted[QS_CLIPPED] : 0;
    uint32_t row = (uint32_t)(first_clipped / quantizer->columns);
    float scale = qs_global_of(quantizer, row);
    bool clips =
        range->outside[QS_CLIPPED] >= QS_FEWEST_OUTSIDE && qs_is_over_limit(range, QS_CLIPPED);
    bool flushes =
        range->outside[QS_FLUSHED] >= QS_FEWEST_OUTSIDE && qs_is_over_limit(range, QS_FLUSHED);
    bool is_invalid = quantizer->is_static && scale <= 0 && range->values;
    if (!qs_is_finite(scale) ||
        !(is_invalid || ((clips || flushes) && qs_is_certain(job, index))) || !qs_is_armed(job))
        return false;

    enum qs_excess excess = clips ? QS_CLIPPED : QS_FLUSHED;
    struct qs_record record;
    qs_begin_record(job, index, is_invalid ? 0 : ~range->first_inverted[excess], &record);
    struct qs_clipping_payload *payload = QS_PAYLOAD(clipping, &record);
    record.check = QS_CHECK_CLIPPING;
    payload->amax =
        qs_decode((enum qs_format)quantizer->source.format, (uint32_t)range->largest_code);
    payload->scale = scale;
    payload->among = (double)range->values;
    if (is_invalid) {
        qs_mark_global(&record, quantizer, 0);
        record.kind = QS_FOUND_SCALE_INVALID;
        record.count = 1;
        record.slot = -1;
    } else {
        record.kind = QS_FOUND_CLIPPING;
        record.severity = QS_WARNING;
        record.count = range->outside[excess];
        record.detail = (uint8_t)excess;
        payload->limit = qs_excess_limit(quantizer, row, excess);
    }
    return qs_publish(job, &record);
}
