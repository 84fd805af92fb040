/* A quantizer's result, decoded with its scales and held to its source. A lane takes a piece at a
 * time: a block, or a part of a long one. */
#pragma once

#include "device/checks/quantizer/flooring.h"
#include "device/common/layouts.h"

enum { QS_LONGEST_PIECE = 128, QS_PIECES_TRIED = 64 };

QS_INLINE uint32_t qs_pieces_per_block(const struct qs_quantizer_input *quantizer_input)
{
    return (quantizer_input->block - 1) / QS_LONGEST_PIECE + 1;
}

QS_INLINE uint32_t qs_piece_count(const struct qs_quantizer_input *quantizer_input)
{
    return quantizer_input->rows * quantizer_input->row_blocks *
           qs_pieces_per_block(quantizer_input);
}

/* Its block, and the columns that it takes of the block's row. */
struct qs_piece {
    struct qs_block block;
    uint32_t begin, end;
};

QS_INLINE struct qs_piece qs_piece_numbered(const struct qs_job *job, uint32_t index,
                                            uint32_t number)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    uint32_t each = qs_pieces_per_block(quantizer_input),
             skipped = number % each * QS_LONGEST_PIECE;
    struct qs_piece piece = {qs_block_numbered(job, index, number / each), 0, 0};
    uint32_t left = piece.block.column * quantizer_input->block;
    piece.begin = left + qs_least(skipped, piece.block.values);
    piece.end = left + qs_least(skipped + QS_LONGEST_PIECE, piece.block.values);
    return piece;
}

/* What a code is multiplied by, given its block's scale. */
QS_INLINE float qs_whole_scale(const struct qs_job *job, uint32_t index, uint32_t row,
                               uint32_t scale_code)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    const struct qs_grid *scales = &job->operands[index + 1].quantizer_output.scales;
    return (float)qs_global_factor(quantizer_input, qs_global_of(quantizer_input, row)) *
           (scales->base ? qs_decode((enum qs_format)scales->format, scale_code) : 1);
}

struct qs_rounding {
    float largest, share,
        least; /* the top code; half a step, of a normal and in a subnormal code */
};

QS_INLINE struct qs_rounding qs_rounding_of(enum qs_format format)
{
    struct qs_rounding e4m3 = {448, 0x1p-4F, 0x1p-10F}, e5m2 = {57344, 0x1p-3F, 0x1p-17F};
    struct qs_rounding e2m1 = {6, 0.25F, 0.25F};
    return format == QS_E4M3 ? e4m3 : format == QS_E5M2 ? e5m2 : e2m1;
}

enum { QS_PIECE_FITS = -1, QS_PIECE_IS_IDLE = -2 };

/* The first column that does not come back, if `scale_code` is its block's scale. A piece is idle
 * if it cannot tell: it is not finite, or too small for any scale. */
QS_COLD int64_t qs_try_piece(const struct qs_job *job, uint32_t index, struct qs_piece piece,
                             uint32_t scale_code)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    const struct qs_grid *source = &quantizer_input->source;
    const struct qs_grid *result = &job->operands[index + 1].quantizer_output.result;
    const uint8_t *values = qs_grid_row(source, piece.block),
                  *codes = qs_grid_row(result, piece.block);
    float global = qs_global_of(quantizer_input, piece.block.row);
    float scale = qs_whole_scale(job, index, piece.block.row, scale_code);
    float amax =
        qs_amax(source, values + (uint64_t)piece.begin * source->bits / 8, piece.end - piece.begin);
    bool is_static = quantizer_input->clip_limit > 0;
    /* A subnormal E4M3 scale may be far from the one that was wanted. */
    double least = is_static ? 0 : 16 * qs_format_limit(quantizer_input, global);
    if (!codes || !qs_is_usable_global(global) || !qs_is_finite(scale) || !qs_is_finite(amax) ||
        amax <= least || amax <= quantizer_input->epsilon)
        return QS_PIECE_IS_IDLE;

    struct qs_rounding rounding = qs_rounding_of((enum qs_format)result->format);
    float step = qs_magnitude(scale) * rounding.least;
    /* Under a scale that is far too large, zeros would pass for rounding. */
    if (!is_static && quantizer_input->block <= QS_LONGEST_PIECE && step > amax / 4)
        step = amax / 4;
    bool may_clip =
        is_static || amax > quantizer_input->full_range * qs_global_factor(quantizer_input, global);
    QS_ROLLED
    for (uint32_t column = piece.begin; column < piece.end; column++) {
        float value = qs_value_in_row(source, values, column);
        float code = qs_value_in_row(result, codes, column), decoded = code * scale;
        /* MX scales are rounded down, and so clip a little. */
        bool is_clipped = qs_magnitude(code) == rounding.largest && value / decoded >= 1 &&
                          (may_clip || value / decoded < 2);
        /* Kernels divide approximately, and some in BF16. */
        float allowed = 1.25F * (qs_magnitude(value) * rounding.share + step);
        if (!is_clipped && qs_is_finite(code) && qs_magnitude(decoded - value) > allowed)
            return column;
    }
    return QS_PIECE_FITS;
}

QS_INLINE int64_t qs_try_own_scale(const struct qs_job *job, uint32_t index, struct qs_piece piece)
{
    const struct qs_grid *scales = &job->operands[index + 1].quantizer_output.scales;
    return qs_try_piece(job, index, piece, qs_block_scale_code(scales, piece.block));
}

/* Run by one whole block. The share's items are groups of QS_THREADS pieces. */
QS_COLD void qs_round_trip(const struct qs_job *job, uint32_t index, struct qs_share share)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    uint64_t wrong = 0, tried = 0, first_inverted = 0, unused = 0;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = share.first * QS_THREADS + thread; i < qs_piece_count(quantizer_input);
             i += share.step * QS_THREADS) {
            struct qs_piece piece = qs_piece_numbered(job, index, i);
            if (qs_classify_index(job, &classifier, qs_block_index(quantizer_input, piece.block)) !=
                QS_COUNTED)
                continue;
            int64_t column = qs_try_own_scale(job, index, piece);
            tried += column != QS_PIECE_IS_IDLE;
            wrong += column >= 0;
            if (column >= 0)
                qs_keep_larger(&first_inverted, ~(uint64_t)i);
        }
    }
    struct qs_errors *errors = &job->header.scratch->of[index].errors;
    qs_add_pair(&errors->count, &errors->first, wrong, first_inverted);
    qs_add_pair(&errors->among, &errors->worst, tried, unused);
    if (qs_leads_block())
        qs_or64(&job->header.scratch->round_trips, 1U << index);
    qs_fence();
    qs_any_in_block(false);
}

/* The rest is the judge's: one lane runs it. */

/* Whether the first wrong piece, and others from all over, come back in this layout. */
QS_INLINE bool qs_result_fits(const struct qs_job *job, uint32_t index, uint32_t wrong,
                              enum qs_fit fit)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    const struct qs_quantizer_output *quantizer_output = &job->operands[index + 1].quantizer_output;
    struct qs_scale_buffer buffer = {&quantizer_output->scales, quantizer_input->rows,
                                     quantizer_input->row_blocks, quantizer_output->scale_reach};
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    QS_ROLLED
    for (uint32_t i = 0; i < QS_PIECES_TRIED; i++) {
        struct qs_piece piece = qs_piece_numbered(
            job, index, i ? (uint32_t)qs_mix(i, 1) % qs_piece_count(quantizer_input) : wrong);
        uint32_t code;
        if (qs_classify_index(job, &classifier, qs_block_index(quantizer_input, piece.block)) !=
            QS_COUNTED)
            continue;
        if (!qs_scale_if_laid_out(buffer, fit, piece.block, &code) ||
            qs_try_piece(job, index, piece, code) >= 0 ||
            !qs_is_finite(qs_decode((enum qs_format)quantizer_output->scales.format, code)))
            return false;
    }
    return true;
}

/* Returns whether it is an error. */
QS_COLD bool qs_publish_round_trip(const struct qs_job *job, uint32_t index)
{
    const struct qs_quantizer_input *quantizer_input = &job->operands[index].quantizer_input;
    const struct qs_quantizer_output *quantizer_output = &job->operands[index + 1].quantizer_output;
    const struct qs_errors *errors = &job->header.scratch->of[index].errors;
    struct qs_piece piece = qs_piece_numbered(job, index, (uint32_t)~errors->first);
    int64_t column = qs_try_own_scale(job, index, piece);
    if (column < 0)
        return false;

    struct qs_record record;
    qs_begin_record(job, index, (uint64_t)piece.block.row * quantizer_input->columns + column,
                    &record);
    record.check = QS_CHECK_ROUND_TRIP;
    record.kind = QS_FOUND_QUANT_ERROR;
    record.count = errors->count;
    if (!qs_is_certain(job, index)) {
        record.severity = QS_NOTE;
        record.element.zone = QS_IN_UNKNOWN_ROW;
    }
    for (int fit = QS_FIT_COUNT - 1; quantizer_output->scale_reach && fit > QS_NONE_FITS; fit--)
        if (qs_result_fits(job, index, (uint32_t)~errors->first, (enum qs_fit)fit))
            record.detail = (uint8_t)fit;
    record.values[QS_ERROR_EXPECTED] =
        qs_value_in_row(&quantizer_input->source,
                        qs_grid_row(&quantizer_input->source, piece.block), (uint32_t)column);
    record.values[QS_ERROR_FOUND] =
        qs_value_in_row(&quantizer_output->result,
                        qs_grid_row(&quantizer_output->result, piece.block), (uint32_t)column) *
        qs_whole_scale(job, index, piece.block.row,
                       qs_block_scale_code(&quantizer_output->scales, piece.block));
    record.values[QS_ERROR_AMONG] = (double)errors->among;
    return qs_publish(job, &record);
}

/* Returns whether there is an error, and leaves the round trips empty. Floored blocks do not come
 * back either, and the finding that says more is kept: a result that is all zeros gets both. */
QS_COLD bool qs_report_round_trips(const struct qs_job *job)
{
    struct qs_scratch *scratch = job->header.scratch;
    bool is_error = false;
    QS_FOR_OPERANDS (i, scratch->round_trips) {
        const struct qs_quantizer_input *quantizer_input = &job->operands[i].quantizer_input;
        struct qs_errors *errors = &scratch->of[i].errors;
        uint64_t *floored = &scratch->losses[quantizer_input->number].count[QS_FLOORED];
        uint64_t explained =
            scratch->lossy >> i & 1 ? *floored * qs_pieces_per_block(quantizer_input) : 0;
        bool says_more = errors->count > explained;
        if (errors->count && (says_more || errors->count == errors->among) && qs_is_armed(job))
            is_error |= qs_publish_round_trip(job, i);
        if (says_more && explained)
            *floored = 0;
        memset(errors, 0, sizeof *errors);
    }
    scratch->round_trips = 0;
    return is_error;
}
