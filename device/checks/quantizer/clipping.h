/* Values that a static scale cannot hold, measured from the source: the codes cannot tell a value
 * that was clipped from one that fits. That takes every value, so only some runs are measured. */
#pragma once

#include "device/common/blocks.h"
#include "device/common/stats.h"

/* Shares of the values that are not zero. Calibration may well leave out a few outliers, and one
 * that takes them in pushes many small values under the least code. */
enum { QS_CLIPPED_PER_MILLE = 1, QS_FLUSHED_PER_MILLE = 500, QS_FEWEST_OUTSIDE = 4 };

QS_INLINE bool qs_has_static_scale(const struct qs_job *job, uint32_t index)
{
    return job->operands[index].quantizer_input.clip_limit > 0;
}

QS_INLINE void qs_measure_block(const struct qs_job *job, uint32_t index, struct qs_block block,
                                const float limits[QS_EXCESS_COUNT], struct qs_range *range)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    const struct qs_grid *source = &quantizer_input->source;
    const uint8_t *at = qs_block_in(job, index, source, block);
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
        qs_keep_larger(&range->first_inverted[excess],
                       ~(qs_block_index(quantizer_input, block) + i));
    }
}

QS_INLINE double qs_excess_limit(const struct qs_quantizer_input *quantizer_input,
                                 enum qs_excess excess)
{
    return (excess == QS_CLIPPED ? quantizer_input->clip_limit : quantizer_input->result_limit) *
           qs_global_factor(quantizer_input, qs_global_of(quantizer_input, 0));
}

/* Run by one whole block. The judge must see every measure. */
QS_COLD void qs_measure_range(const struct qs_job *job, uint32_t index, struct qs_share share)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    uint32_t total = quantizer_input->rows * quantizer_input->row_blocks;
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    float limits[QS_EXCESS_COUNT] = {0, 0};
    if (qs_is_usable_global(qs_global_of(quantizer_input, 0))) {
        limits[QS_CLIPPED] = (float)qs_excess_limit(quantizer_input, QS_CLIPPED);
        limits[QS_FLUSHED] = (float)qs_excess_limit(quantizer_input, QS_FLUSHED);
    }
    struct qs_range own;
    memset(&own, 0, sizeof own);
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = share.first * QS_THREADS + thread; i < total;
             i += share.step * QS_THREADS) {
            struct qs_block block = qs_block_numbered(job, index, i);
            if (qs_classify_index(job, &classifier, qs_block_index(quantizer_input, block)) ==
                QS_COUNTED)
                qs_measure_block(job, index, block, limits, &own);
        }
    }

    struct qs_range *range = &job->header.scratch->ranges[quantizer_input->number];
    qs_add_pair(&range->values, &range->largest_code, own.values, own.largest_code);
    QS_ROLLED
    for (int excess = 0; excess < QS_EXCESS_COUNT; excess++)
        qs_add_pair(&range->outside[excess], &range->first_inverted[excess], own.outside[excess],
                    own.first_inverted[excess]);
    if (qs_leads_block())
        qs_or64(&job->header.scratch->measured, 1U << index);
    qs_fence();
    qs_any_in_block(false);
}

/* Returns whether there is an error. One lane runs this and the rest. */
QS_COLD bool qs_publish_range(const struct qs_job *job, uint32_t index)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    const struct qs_range *range = &job->header.scratch->ranges[quantizer_input->number];
    float scale = qs_global_of(quantizer_input, 0);
    uint64_t clipped = range->outside[QS_CLIPPED], flushed = range->outside[QS_FLUSHED];
    bool clips =
        clipped >= QS_FEWEST_OUTSIDE && 1000 * clipped > QS_CLIPPED_PER_MILLE * range->values;
    bool flushes =
        flushed >= QS_FEWEST_OUTSIDE && 1000 * flushed > QS_FLUSHED_PER_MILLE * range->values;
    bool is_invalid = scale <= 0 && range->values;
    if (!qs_is_finite(scale) ||
        !(is_invalid || ((clips || flushes) && qs_is_certain(job, index))) || !qs_is_armed(job))
        return false;

    enum qs_excess excess = clips ? QS_CLIPPED : QS_FLUSHED;
    struct qs_record record;
    qs_begin_record(job, index, is_invalid ? 0 : ~range->first_inverted[excess], &record);
    record.check = QS_CHECK_CLIPPING;
    record.values[QS_RANGE_AMAX] =
        qs_decode((enum qs_format)quantizer_input->source.format, (uint32_t)range->largest_code);
    record.values[QS_RANGE_SCALE] = scale;
    record.values[QS_RANGE_AMONG] = (double)range->values;
    if (is_invalid) {
        qs_mark(&record.element, &job->operands[index + 1], 0, QS_IN_LIVE);
        record.kind = QS_FOUND_SCALE_INVALID;
        record.count = 1;
        record.slot = -1;
    } else {
        record.kind = QS_FOUND_CLIPPING;
        record.severity = QS_WARNING;
        record.count = range->outside[excess];
        record.detail = (uint8_t)excess;
        record.values[QS_RANGE_LIMIT] = qs_excess_limit(quantizer_input, excess);
    }
    return qs_publish(job, &record);
}

QS_INLINE void qs_post_range(const struct qs_job *job, uint32_t index)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    const struct qs_range *range = &job->header.scratch->ranges[quantizer_input->number];
    if (!range->values || !qs_is_certain(job, index) || !qs_is_armed(job))
        return;
    qs_measure_once(job, index, job->operands[index].label, false, QS_CLIPPED_AND_FLUSHED,
                    (double)range->outside[QS_CLIPPED] / (double)range->values,
                    (double)range->outside[QS_FLUSHED] / (double)range->values);
    const struct qs_label scale = job->operands[index + 1].label;
    double factor = qs_global_factor(quantizer_input, qs_global_of(quantizer_input, 0));
    if (scale.name && qs_is_finite((float)factor) && !job->header.kv.checked)
        qs_measure_once(job, index + 1, scale, scale.role != QS_OUTPUT_SCALE, QS_LEAST_AND_LARGEST,
                        factor, factor);
}

/* Returns whether there is an error, and leaves the call's ranges empty. */
QS_COLD bool qs_report_ranges(const struct qs_job *job)
{
    struct qs_scratch *scratch = job->header.scratch;
    bool is_error = false;
    QS_FOR_OPERANDS (i, scratch->measured) {
        qs_post_range(job, i);
        is_error |= qs_publish_range(job, i);
        memset(&scratch->ranges[job->operands[i].quantizer_input.number], 0,
               sizeof(struct qs_range));
    }
    scratch->measured = 0;
    return is_error;
}
