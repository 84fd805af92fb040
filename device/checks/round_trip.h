/* A quantizer's result, decoded with its scales and held to its source. That goes piece by piece: a
 * piece is a block, or a part of a long one. */
#pragma once

#include "device/checks/flooring.h"
#include "device/common/layouts.h"

enum { QS_LONGEST_PIECE = 128, QS_VALUES_PER_LANE = 16, QS_PIECES_TRIED = 64 };

/* In pieces. */
struct qs_round_trip_tally {
    uint64_t count, first_inverted, among, unused;
};

/* A record's `detail` is the enum qs_scale_layout that would have fitted. */
struct qs_round_trip_payload {
    struct qs_difference difference;
};

QS_INLINE uint32_t qs_pieces_per_block(const struct qs_quantizer *quantizer)
{
    return (quantizer->block - 1) / QS_LONGEST_PIECE + 1;
}

QS_INLINE uint32_t qs_piece_count(const struct qs_quantizer *quantizer)
{
    return qs_block_count(quantizer) * qs_pieces_per_block(quantizer);
}

/* The threads that share a piece. */
QS_INLINE uint32_t qs_lanes_per_piece(const struct qs_quantizer *quantizer)
{
    uint32_t lanes = 1;
    while (lanes * QS_VALUES_PER_LANE < qs_least(quantizer->block, QS_LONGEST_PIECE))
        lanes *= 2;
    return lanes;
}

/* A block, and the columns of its row that this thread takes of the piece. */
struct qs_piece {
    struct qs_block block;
    uint32_t begin, end;
    uint32_t lanes;
};

QS_INLINE struct qs_piece qs_piece_numbered(const struct qs_job *job, uint32_t index,
                                            uint32_t number)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    uint32_t each = qs_pieces_per_block(quantizer), skipped = number % each * QS_LONGEST_PIECE;
    struct qs_piece piece = {qs_block_numbered(job, index, number / each), 0, 0, 1};
    uint32_t left = piece.block.column * quantizer->block;
    piece.begin = left + qs_least(skipped, piece.block.values);
    piece.end = left + qs_least(skipped + QS_LONGEST_PIECE, piece.block.values);
    return piece;
}

QS_INLINE struct qs_piece qs_lane_of_piece(struct qs_piece piece, uint32_t lane, uint32_t lanes)
{
    piece.lanes = lanes;
    piece.begin = qs_least(piece.begin + lane * QS_VALUES_PER_LANE, piece.end);
    if (lane + 1 < lanes)
        piece.end = qs_least(piece.begin + QS_VALUES_PER_LANE, piece.end);
    return piece;
}

/* What a code is multiplied by, given its block's scale. */
QS_INLINE float qs_whole_scale(const struct qs_job *job, uint32_t index, uint32_t row,
                               uint32_t scale_code)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    const struct qs_grid *scales = &qs_quantizer_at(job, index)->scales;
    return (float)qs_global_factor(quantizer, qs_global_of(quantizer, row)) *
           (scales->base ? qs_decode((enum qs_format)scales->format, scale_code) : 1);
}

enum { QS_PIECE_FITS = -1, QS_PIECE_IS_IDLE = -2 };

/* The thread's first column that does not come back, if `scale_code` is its block's scale. A piece
 * is idle if it cannot tell: it is not finite, or too small for any scale. */
QS_COLD int64_t qs_try_piece(const struct qs_job *job, uint32_t index, struct qs_piece piece,
                             uint32_t scale_code)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    const struct qs_grid *source = &quantizer->source;
    const struct qs_grid *result = &qs_quantizer_at(job, index)->result;
    const uint8_t *values = qs_grid_row(source, piece.block),
                  *codes = qs_grid_row(result, piece.block);
    float global = qs_global_of(quantizer, piece.block.row);
    float scale = qs_whole_scale(job, index, piece.block.row, scale_code);
    uint32_t largest = qs_amax_code(source, values + (uint64_t)piece.begin * source->bits / 8,
                                    piece.end - piece.begin);
    float amax = qs_decode((enum qs_format)source->format, qs_max_in_lanes(largest, piece.lanes));
    bool is_static = quantizer->is_static;
    /* A subnormal E4M3 scale may be far from the one that was wanted. */
    double least = is_static ? 0 : 16 * qs_format_limit(quantizer, global);
    if (!codes || !qs_is_usable_global(global) || !qs_is_finite(scale) || !qs_is_finite(amax) ||
        amax <= least || amax <= quantizer->epsilon)
        return QS_PIECE_IS_IDLE;

    struct qs_format_range rounding = qs_range_of((enum qs_format)result->format);
    float step = qs_magnitude(scale) * rounding.vanishing;
    /* Under a scale that is far too large, zeros would pass for rounding. */
    if (!is_static && quantizer->block <= QS_LONGEST_PIECE && step > amax / 4)
        step = amax / 4;
    bool may_clip = is_static || amax > quantizer->full_range * qs_global_factor(quantizer, global);
    QS_ROLLED
    for (uint32_t column = piece.begin; column < piece.end; column++) {
        float value = qs_value_in_row(source, values, column);
        float code = qs_value_in_row(result, codes, column), decoded = code * scale;
        /* MX scales are rounded down, and so clip a little. */
        bool is_clipped = qs_magnitude(code) == rounding.largest && value / decoded >= 1 &&
                          (may_clip || value / decoded < 2);
        /* Kernels divide approximately, and some in BF16. */
        float allowed = 1.25F * (qs_magnitude(value) * rounding.half_step + step);
        if (!is_clipped && qs_is_finite(code) && qs_magnitude(decoded - value) > allowed)
            return column;
    }
    return QS_PIECE_FITS;
}

QS_INLINE int64_t qs_try_own_scale(const struct qs_job *job, uint32_t index, struct qs_piece piece)
{
    const struct qs_grid *scales = &qs_quantizer_at(job, index)->scales;
    return qs_try_piece(job, index, piece, qs_block_scale_code(scales, piece.block));
}

QS_INLINE bool qs_round_trip_precheck(const struct qs_job *job, uint32_t index,
                                      struct qs_share share)
{
    (void)job, (void)index, (void)share;
    return true;
}

/* The share's items are groups of QS_THREADS lanes. */
QS_COLD bool qs_round_trip_run(const struct qs_job *job, uint32_t index, struct qs_share share,
                               struct qs_round_trip_tally *errors)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    uint32_t lanes = QS_LANES(qs_lanes_per_piece(quantizer)), in_group = QS_THREADS / lanes;
    uint64_t wrong = 0, tried = 0, first_inverted = 0;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = share.first * in_group + thread / lanes; i < qs_piece_count(quantizer);
             i += share.step * in_group) {
            struct qs_piece piece =
                qs_lane_of_piece(qs_piece_numbered(job, index, i), thread % lanes, lanes);
            /* Another stream may change the rows' classes, and the lanes must agree. */
            if (qs_max_in_lanes(
                    qs_classify_index(job, &classifier, qs_block_index(quantizer, piece.block)),
                    lanes) != QS_COUNTED)
                continue;
            int64_t column = qs_try_own_scale(job, index, piece);
            bool is_wrong = qs_max_in_lanes(column >= 0, lanes);
            if (thread % lanes)
                continue;
            tried += column != QS_PIECE_IS_IDLE;
            wrong += is_wrong;
            if (is_wrong)
                qs_keep_larger(&first_inverted, ~(uint64_t)i);
        }
    }
    qs_add_pair(&errors->count, &errors->first_inverted, wrong, first_inverted);
    qs_add_pair(&errors->among, &errors->unused, tried, 0);
    return wrong != 0;
}

/* Whether the first wrong piece, and others from all over, come back in this layout. */
QS_INLINE bool qs_result_fits(const struct qs_job *job, uint32_t index, uint32_t wrong,
                              enum qs_scale_layout fit)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    struct qs_scale_buffer buffer = {&quantizer->scales, quantizer->rows, quantizer->row_blocks,
                                     quantizer->scale_reach};
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    QS_ROLLED
    for (uint32_t i = 0; i < QS_PIECES_TRIED; i++) {
        struct qs_piece piece = qs_piece_numbered(
            job, index, i ? (uint32_t)qs_mix(i, 1) % qs_piece_count(quantizer) : wrong);
        uint32_t code;
        if (qs_classify_index(job, &classifier, qs_block_index(quantizer, piece.block)) !=
            QS_COUNTED)
            continue;
        if (!qs_scale_if_laid_out(buffer, fit, piece.block, &code) ||
            qs_try_piece(job, index, piece, code) >= 0 ||
            !qs_is_finite(qs_decode((enum qs_format)quantizer->scales.format, code)))
            return false;
    }
    return true;
}

/* Returns whether it is an error. */
QS_COLD bool qs_publish_round_trip(const struct qs_job *job, uint32_t index,
                                   const struct qs_round_trip_tally *errors)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    struct qs_piece piece = qs_piece_numbered(job, index, (uint32_t)~errors->first_inverted);
    int64_t column = qs_try_own_scale(job, index, piece);
    if (column < 0)
        return false;

    struct qs_record record;
    qs_begin_record(job, index, (uint64_t)piece.block.row * quantizer->columns + column, &record);
    struct qs_difference *difference = &QS_PAYLOAD(round_trip, &record)->difference;
    record.check = QS_CHECK_ROUND_TRIP;
    record.kind = QS_FOUND_QUANT_ERROR;
    record.count = errors->count;
    if (!qs_is_certain(job, index)) {
        record.severity = QS_NOTE;
        record.element.zone = QS_IN_UNKNOWN_ROW;
    }
    for (int fit = QS_LAYOUT_COUNT - 1; quantizer->scale_reach && fit > QS_AS_PASSED; fit--)
        if (qs_result_fits(job, index, (uint32_t)~errors->first_inverted,
                           (enum qs_scale_layout)fit))
            record.detail = (uint8_t)fit;
    difference->expected = qs_value_in_row(
        &quantizer->source, qs_grid_row(&quantizer->source, piece.block), (uint32_t)column);
    difference->found =
        qs_value_in_row(&quantizer->result, qs_grid_row(&quantizer->result, piece.block),
                        (uint32_t)column) *
        qs_whole_scale(job, index, piece.block.row,
                       qs_block_scale_code(&quantizer->scales, piece.block));
    difference->among = (double)errors->among;
    return qs_publish(job, &record);
}

/* Floored blocks do not come back either, so only the finding that says more is kept. A result that
 * is all zeros gets both. */
QS_COLD bool qs_round_trip_report(const struct qs_job *job, uint32_t index,
                                  struct qs_round_trip_tally *errors)
{
    uint64_t none = 0, *floored = &none;
    QS_FOR_OPERANDS (i, job->header.scratch->pending)
        if (job->header.checks[i].check == QS_CHECK_FLOORING && job->header.checks[i].args == index)
            floored = &QS_TALLY(flooring, job, i)->count[QS_FLOORED];
    bool says_more = errors->count > *floored * qs_pieces_per_block(qs_quantizer_at(job, index));
    if (says_more)
        *floored = 0;
    return errors->count && (says_more || errors->count == errors->among) && qs_is_armed(job) &&
           qs_publish_round_trip(job, index, errors);
}
