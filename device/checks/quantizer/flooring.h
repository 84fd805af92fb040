/* Blocks that a quantizer has turned into zeros. A lane takes a block at a time. The clean path
 * reads its scale and its codes up to the first that is not zero; the source is read only for a
 * block that came out as zeros. */
#pragma once

#include "device/common/blocks.h"
#include "device/format/thresholds.h"

QS_INLINE bool qs_is_all_zeros(const struct qs_grid *grid, const uint8_t *at, uint32_t values)
{
    const uint8_t *end = at + (uint64_t)values * grid->bits / 8;
    uint32_t seen = 0;
    QS_ROLLED
    while (at < end && !(seen & grid->magnitudes)) {
        if ((uintptr_t)at % QS_CHUNK_BYTES == 0 && end - at >= QS_CHUNK_BYTES) {
            struct qs_chunk chunk = qs_load_chunk(at);
            seen = chunk.word[0] | chunk.word[1] | chunk.word[2] | chunk.word[3];
            at += QS_CHUNK_BYTES;
        } else if ((uintptr_t)at % 4 == 0 && end - at >= 4) {
            seen = *(const uint32_t *)at;
            at += 4;
        } else {
            seen = (uint32_t)*at << (uintptr_t)at % 4 * 8;
            at++;
        }
    }
    return !(seen & grid->magnitudes);
}

QS_INLINE bool qs_decodes_to_zeros(const struct qs_job *job, uint32_t index, struct qs_block block)
{
    const struct qs_quantizer_output *quantizer_output = &job->operands[index + 1].quantizer_output;
    const uint8_t *codes = qs_block_in(job, index, &quantizer_output->result, block);
    if (!codes)
        return false;
    float global = qs_global_of(&job->operands[index].quantizer_input, block.row);
    uint32_t scale = qs_block_scale_code(&quantizer_output->scales, block);
    return qs_is_all_zeros(&quantizer_output->result, codes, block.values) ||
           (quantizer_output->scales.magnitudes &&
            !(scale & quantizer_output->scales.magnitudes)) ||
           !qs_is_usable_global(global);
}

/* The lane's answer. The share's items are groups of QS_THREADS blocks. */
QS_INLINE bool qs_meets_zero_block(const struct qs_job *job, uint32_t index, struct qs_share share)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    uint32_t total = quantizer_input->rows * quantizer_input->row_blocks;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = share.first * QS_THREADS + thread; i < total;
             i += share.step * QS_THREADS)
            if (qs_decodes_to_zeros(job, index, qs_block_numbered(job, index, i)))
                return true;
    }
    return false;
}

/* Not finite if any value is not: without their signs, codes sort as their values do. */
QS_COLD float qs_amax(const struct qs_grid *grid, const uint8_t *at, uint32_t values)
{
    uint32_t largest = 0;
    QS_ROLLED
    for (uint32_t i = 0; i < values; i++, at += grid->bits / 8) {
        uint32_t magnitude = qs_grid_code(grid, at) & grid->magnitudes;
        largest = magnitude > largest ? magnitude : largest;
    }
    return qs_decode((enum qs_format)grid->format, largest);
}

/* A block whose largest value is above this has a scale that would have kept it. */
QS_INLINE double qs_format_limit(const struct qs_quantizer_input *quantizer_input, float global)
{
    double limit = quantizer_input->scale_limit * qs_global_factor(quantizer_input, global);
    return limit > quantizer_input->result_limit ? limit : quantizer_input->result_limit;
}

/* For a block that decodes to zeros. QS_LOSS_COUNT if it was zero, or is the NaN scan's to report.
 */
QS_COLD enum qs_loss qs_loss_of(const struct qs_job *job, uint32_t index, struct qs_block block)
{
    /* Kernels divide approximately, so a block just over the limit may round either way. */
    const double slack = 1 + 1.0 / 64;
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    const struct qs_quantizer_output *quantizer_output = &job->operands[index + 1].quantizer_output;
    const uint8_t *source = qs_block_in(job, index, &quantizer_input->source, block);
    if (qs_is_all_zeros(&quantizer_input->source, source, block.values))
        return QS_LOSS_COUNT;
    float amax = qs_amax(&quantizer_input->source, source, block.values);
    float global = qs_global_of(quantizer_input, block.row);
    if (!qs_is_finite(amax) || (quantizer_input->global && !qs_is_finite(global)))
        return QS_LOSS_COUNT;
    if (!qs_is_usable_global(global))
        return QS_BAD_GLOBAL;

    const uint8_t *codes = qs_block_in(job, index, &quantizer_output->result, block);
    uint32_t scale = qs_block_scale_code(&quantizer_output->scales, block);
    if (!codes ||
        !qs_is_finite(qs_decode((enum qs_format)quantizer_output->scales.format, scale)) ||
        (quantizer_output->result.bits > 4 &&
         !qs_is_finite(qs_amax(&quantizer_output->result, codes, block.values))))
        return QS_LOSS_COUNT;
    bool had_scale = amax > qs_format_limit(quantizer_input, global) * slack;
    return had_scale && amax >= quantizer_input->epsilon ? QS_FLOORED : QS_UNDERFLOWED;
}

/* Run by one whole block. Returns, to every lane, whether it added to the call's losses. */
QS_COLD bool qs_tally_losses(const struct qs_job *job, uint32_t index, struct qs_share share)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    uint32_t total = quantizer_input->rows * quantizer_input->row_blocks;
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    struct qs_losses own;
    memset(&own, 0, sizeof own);
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = share.first * QS_THREADS + thread; i < total;
             i += share.step * QS_THREADS) {
            struct qs_block block = qs_block_numbered(job, index, i);
            if (qs_classify_index(job, &classifier, qs_block_index(quantizer_input, block)) !=
                    QS_COUNTED ||
                !qs_decodes_to_zeros(job, index, block))
                continue;
            enum qs_loss loss = qs_loss_of(job, index, block);
            if (loss == QS_LOSS_COUNT)
                continue;
            own.count[loss]++;
            if (~(uint64_t)i > own.first_inverted[loss])
                own.first_inverted[loss] = ~(uint64_t)i;
        }
    }

    struct qs_scratch *scratch = job->header.scratch;
    struct qs_losses *losses = &scratch->losses[quantizer_input->number];
    bool added = false;
    QS_ROLLED
    for (int loss = 0; loss < QS_LOSS_COUNT; loss++) {
        if (!qs_reduce_warp(&own.count[loss], &own.first_inverted[loss]) || !own.count[loss])
            continue;
        qs_add64(&losses->count[loss], own.count[loss]);
        qs_raise64(&losses->first_inverted[loss], own.first_inverted[loss]);
        qs_or64(&scratch->lossy, 1U << index);
        qs_fence();
        added = true;
    }
    return qs_any_in_block(added);
}

/* The rest is the judge's: one lane runs it. */

/* Returns whether it is an error. */
QS_COLD bool qs_publish_loss(const struct qs_job *job, uint32_t index, enum qs_loss loss)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    const struct qs_grid *scales = &job->operands[index + 1].quantizer_output.scales;
    const struct qs_losses *losses = &job->header.scratch->losses[quantizer_input->number];
    uint64_t count = losses->count[loss],
             among = qs_share_in_play(
                 job, index, (uint64_t)quantizer_input->rows * quantizer_input->row_blocks);
    bool is_live = qs_is_certain(job, index);
    bool is_much = qs_is_much_underflow(count, among);
    if (!count || (loss == QS_UNDERFLOWED && !(is_live && is_much)) || !qs_is_armed(job))
        return false;

    struct qs_block block = qs_block_numbered(job, index, (uint32_t)~losses->first_inverted[loss]);
    float global = qs_global_of(quantizer_input, block.row);
    struct qs_record record;
    qs_begin_record(job, index, qs_block_index(quantizer_input, block), &record);
    record.check = QS_CHECK_FLOORING;
    record.count = count;
    record.values[QS_LOST_AMONG] = (double)(among > count ? among : count);
    record.values[QS_LOST_GLOBAL] = global;
    record.values[QS_LOST_AMAX] =
        qs_amax(&quantizer_input->source, qs_block_in(job, index, &quantizer_input->source, block),
                block.values);
    if (loss == QS_BAD_GLOBAL) {
        record.kind = QS_FOUND_SCALE_INVALID;
        qs_mark(&record.element, &job->operands[index + 1],
                block.row * quantizer_input->global_stride, QS_IN_LIVE);
    } else {
        double limit = qs_format_limit(quantizer_input, global);
        bool by_epsilon = quantizer_input->epsilon > limit;
        record.kind = loss == QS_FLOORED ? QS_FOUND_SCALE_FLOOR : QS_FOUND_SCALE_UNDERFLOW;
        record.severity = loss == QS_UNDERFLOWED ? QS_WARNING : is_live ? QS_ERROR : QS_NOTE;
        record.element.zone = is_live ? QS_IN_LIVE : QS_IN_UNKNOWN_ROW;
        record.values[QS_LOST_LIMIT] = by_epsilon ? quantizer_input->epsilon : limit;
        record.detail = by_epsilon ? QS_LOST_TO_EPSILON : 0;
        if (scales->base && !qs_block_scale_code(scales, block))
            record.detail |= QS_LOST_WITH_ZERO_SCALE;
    }
    if (job->operands[index + 1].label.name)
        record.detail |= QS_LOST_UNDER_GLOBAL;
    return qs_publish(job, &record);
}

/* Returns whether there is an error, and leaves the call's losses empty. */
QS_COLD bool qs_report_losses(const struct qs_job *job)
{
    struct qs_scratch *scratch = job->header.scratch;
    bool is_error = false;
    QS_FOR_OPERANDS (i, scratch->lossy) {
        QS_ROLLED
        for (int loss = 0; loss < QS_LOSS_COUNT; loss++)
            is_error |= qs_publish_loss(job, i, (enum qs_loss)loss);
        memset(&scratch->losses[job->operands[i].quantizer_input.number], 0,
               sizeof(struct qs_losses));
    }
    scratch->lossy = 0;
    return is_error;
}
