/* Blocks that a quantizer has turned into zeros. A thread takes a block at a time. The clean path
 * reads its scale and its codes up to the first that is not zero; the source is read only for a
 * block that came out as zeros. Padding rows often do on every step, so that is on the clean path
 * too. */
#pragma once

#include "device/common/blocks.h"
#include "device/format/thresholds.h"

/* Why a block that is not zero decodes to zeros. */
enum qs_loss { QS_FLOORED, QS_UNDERFLOWED, QS_BAD_GLOBAL, QS_LOSS_COUNT };

/* In blocks. */
struct qs_flooring_tally {
    uint64_t count[QS_LOSS_COUNT], first_inverted[QS_LOSS_COUNT];
};

/* The first two are of the first lost block. A record's `detail` has the flags below. */
struct qs_flooring_payload {
    double amax, global, limit, among;
};
enum { QS_LOST_TO_EPSILON = 1, QS_LOST_WITH_ZERO_SCALE = 2, QS_LOST_UNDER_GLOBAL = 4 };

/* Whether no magnitude has a code above `largest`, which is repeated to fill a word. A code may be
 * read a byte at a time, so `largest` is 0 or has all ones below its top byte. */
QS_INLINE bool qs_has_no_code_over(const struct qs_grid *grid, const uint8_t *at, uint32_t values,
                                   uint32_t largest)
{
    enum { IN_FLIGHT = 4 };
    const uint8_t *end = at + (uint64_t)values * grid->bits / 8;
    /* Adding this to a larger code flips its sign. */
    uint32_t margin = grid->magnitudes - largest, flipped = 0;
    QS_ROLLED
    while (at < end && !(flipped & ~grid->magnitudes)) {
        if ((uintptr_t)at % QS_CHUNK_BYTES == 0 &&
            end - at >= (int64_t)IN_FLIGHT * QS_CHUNK_BYTES) {
            QS_UNROLL
            for (int i = 0; i < IN_FLIGHT; i++, at += QS_CHUNK_BYTES) {
                struct qs_chunk chunk = qs_load_chunk(at);
                QS_UNROLL
                for (int j = 0; j < 4; j++)
                    flipped |= (chunk.word[j] + margin) ^ chunk.word[j];
            }
            continue;
        }
        bool is_word = (uintptr_t)at % 4 == 0 && end - at >= 4;
        uint32_t word = is_word ? *(const uint32_t *)at : (uint32_t)*at << (uintptr_t)at % 4 * 8;
        flipped |= (word + margin) ^ word;
        at += is_word ? 4 : 1;
    }
    return !(flipped & ~grid->magnitudes);
}

QS_INLINE bool qs_has_no_scale(const struct qs_quantizer *quantizer, float global, uint32_t scale)
{
    return !qs_is_usable_global(global) |
           (quantizer->scales.magnitudes && !(scale & quantizer->scales.magnitudes));
}

/* Whether a block decodes to zeros, and its source may have held what a finding is about. One loop
 * takes the result and then the source, since the kernel's body has room for its code only once. */
QS_INLINE bool qs_may_have_lost(const struct qs_job *job, uint32_t index, struct qs_block block,
                                float global, uint32_t scale)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    uint32_t ignored =
        job->header.memory->has_labels && qs_is_usable_global(global) ? quantizer->ignored : 0;
    QS_ROLLED
    for (int is_source = qs_has_no_scale(quantizer, global, scale); is_source < 2; is_source++) {
        const struct qs_grid *grid = is_source ? &quantizer->source : &quantizer->result;
        if (qs_has_no_code_over(grid, qs_block_in(job, index, grid, block), block.values,
                                is_source ? ignored : 0) == is_source)
            return false;
    }
    return true;
}

QS_INLINE bool qs_block_may_be_lost(const struct qs_job *job, uint32_t index, struct qs_block block)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    return qs_grid_row(&quantizer->result, block) &&
           qs_may_have_lost(job, index, block, qs_global_of(quantizer, block.row),
                            qs_block_scale_code(&quantizer->scales, block));
}

/* The same for a quantizer that `is_one_matrix`, with all its first loads in flight at once. */
QS_INLINE bool qs_block_of_matrix_may_be_lost(const struct qs_job *job, uint32_t index,
                                              uint32_t number)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    const struct qs_grid *result = &quantizer->result, *scales = &quantizer->scales;
    struct qs_block block = qs_block_of(quantizer, number);
    const uint8_t *codes = result->base + (uint64_t)block.row * result->row_stride +
                           block.column * (quantizer->block * result->bits / 8);
    const uint8_t *at =
        qs_scale_in_row(scales, qs_row_in_group(scales, scales->base, block.row), block.column);
    uint32_t first = qs_load_word(codes), scale = scales->bits == 8 ? *at : qs_load_word(at);
    float global = qs_global_of(quantizer, 0);
    return (qs_has_no_scale(quantizer, global, scale) || !(first & result->magnitudes)) &&
           qs_may_have_lost(job, index, block, global, scale);
}

QS_COLD bool qs_any_block_may_be_lost(const struct qs_job *job, uint32_t index,
                                      struct qs_share share)
{
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        QS_FOR_SHARE (i, share, thread, qs_block_count(qs_quantizer_at(job, index)))
            if (qs_block_may_be_lost(job, index, qs_block_numbered(job, index, i)))
                return true;
    }
    return false;
}

/* Whether this thread meets a block that may be lost. The share's items are groups of QS_THREADS
 * blocks. */
QS_INLINE bool qs_flooring_precheck(const struct qs_job *job, uint32_t index, struct qs_share share)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    if (!qs_comes_first(quantizer->is_one_matrix))
        return qs_any_block_may_be_lost(job, index, share);
    bool met = false;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        QS_FOR_SHARE (i, share, thread, qs_block_count(quantizer))
            met |= qs_block_of_matrix_may_be_lost(job, index, i);
    }
    return met;
}

/* For a block that decodes to zeros. QS_LOSS_COUNT if it was zero, is the NaN scan's to report, or
 * has only underflowed in a row that may be padding. */
QS_COLD enum qs_loss qs_loss_of(const struct qs_job *job, uint32_t index, struct qs_block block)
{
    /* Kernels divide approximately, so a block just over the limit may round either way. */
    const double slack = 1 + 1.0 / 64;
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    const uint8_t *source = qs_block_in(job, index, &quantizer->source, block);
    float amax = qs_amax(&quantizer->source, source, block.values);
    float global = qs_global_of(quantizer, block.row);
    if (amax == 0 || !qs_is_finite(amax) || (quantizer->global && !qs_is_finite(global)))
        return QS_LOSS_COUNT;
    if (!qs_is_usable_global(global))
        return QS_BAD_GLOBAL;
    bool is_floored =
        amax > qs_format_limit(quantizer, global) * slack && amax >= quantizer->epsilon;
    /* Among an MoE's rows, those of padding tokens may underflow on every step. */
    if (!is_floored && !qs_is_certain(job, index))
        return QS_LOSS_COUNT;

    const uint8_t *codes = qs_block_in(job, index, &quantizer->result, block);
    uint32_t scale = qs_block_scale_code(&quantizer->scales, block);
    if (!codes || !qs_is_finite(qs_decode((enum qs_format)quantizer->scales.format, scale)) ||
        (quantizer->result.bits > 4 &&
         !qs_is_finite(qs_amax(&quantizer->result, codes, block.values))))
        return QS_LOSS_COUNT;
    return is_floored ? QS_FLOORED : QS_UNDERFLOWED;
}

QS_COLD bool qs_flooring_run(const struct qs_job *job, uint32_t index, struct qs_share share,
                             struct qs_flooring_tally *tally)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    uint32_t total = qs_block_count(quantizer);
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    struct qs_flooring_tally own;
    memset(&own, 0, sizeof own);
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        QS_FOR_SHARE (i, share, thread, total) {
            struct qs_block block = qs_block_numbered(job, index, i);
            if (qs_classify_index(job, &classifier, qs_block_index(quantizer, block)) !=
                    QS_COUNTED ||
                !qs_block_may_be_lost(job, index, block))
                continue;
            enum qs_loss loss = qs_loss_of(job, index, block);
            if (loss == QS_LOSS_COUNT)
                continue;
            own.count[loss]++;
            if (~(uint64_t)i > own.first_inverted[loss])
                own.first_inverted[loss] = ~(uint64_t)i;
        }
    }

    bool has_loss = false;
    QS_ROLLED
    for (int loss = 0; loss < QS_LOSS_COUNT; loss++) {
        has_loss |= own.count[loss] != 0;
        qs_add_pair(&tally->count[loss], &tally->first_inverted[loss], own.count[loss],
                    own.first_inverted[loss]);
    }
    return has_loss;
}

/* Returns whether it is an error. */
QS_COLD bool qs_publish_loss(const struct qs_job *job, uint32_t index,
                             const struct qs_flooring_tally *losses, enum qs_loss loss)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    const struct qs_grid *scales = &qs_quantizer_at(job, index)->scales;
    uint64_t count = losses->count[loss],
             among =
                 qs_share_in_play(job, index, (uint64_t)quantizer->rows * quantizer->row_blocks);
    bool is_live =
        qs_is_certain(job, index) || (loss == QS_FLOORED && qs_is_surely_written(job, index));
    bool is_much = qs_is_much_underflow(count, among);
    if (!count || (loss == QS_UNDERFLOWED && !(is_live && is_much)) || !qs_is_armed(job))
        return false;

    struct qs_block block = qs_block_numbered(job, index, (uint32_t)~losses->first_inverted[loss]);
    float global = qs_global_of(quantizer, block.row);
    struct qs_record record;
    qs_begin_record(job, index, qs_block_index(quantizer, block), &record);
    struct qs_flooring_payload *payload = QS_PAYLOAD(flooring, &record);
    record.check = QS_CHECK_FLOORING;
    record.count = count;
    payload->among = (double)(among > count ? among : count);
    payload->global = global;
    payload->amax = qs_amax(&quantizer->source, qs_block_in(job, index, &quantizer->source, block),
                            block.values);
    if (loss == QS_BAD_GLOBAL) {
        record.kind = QS_FOUND_SCALE_INVALID;
        qs_mark_global(&record, quantizer, block.row);
    } else {
        double limit = qs_format_limit(quantizer, global);
        bool by_epsilon = quantizer->epsilon > limit;
        record.kind = loss == QS_FLOORED ? QS_FOUND_SCALE_FLOOR : QS_FOUND_SCALE_UNDERFLOW;
        record.severity = loss == QS_UNDERFLOWED ? QS_WARNING : is_live ? QS_ERROR : QS_NOTE;
        record.element.zone = is_live ? QS_IN_LIVE : QS_IN_UNKNOWN_ROW;
        payload->limit = by_epsilon ? quantizer->epsilon : limit;
        record.detail = by_epsilon ? QS_LOST_TO_EPSILON : 0;
        if (scales->base && !qs_block_scale_code(scales, block))
            record.detail |= QS_LOST_WITH_ZERO_SCALE;
    }
    if (quantizer->global_label.name)
        record.detail |= QS_LOST_UNDER_GLOBAL;
    return qs_publish(job, &record);
}

QS_COLD bool qs_flooring_report(const struct qs_job *job, uint32_t index,
                                struct qs_flooring_tally *tally)
{
    bool is_error = false;
    QS_ROLLED
    for (int loss = 0; loss < QS_LOSS_COUNT; loss++)
        is_error |= qs_publish_loss(job, index, tally, (enum qs_loss)loss);
    return is_error;
}
