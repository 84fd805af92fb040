/* What a tile of one expert's hidden values adds to some of a token's outputs, in FP32. Beside each
 * value goes the variance that the kernel's own rounding of activations may give it. */
#pragma once

#include "device/checks/moe/activation.h"

/* The hidden values in a tile, the outputs in a sample, and the values that a thread takes at a
 * time. It is also the shortest block of scales. */
enum { QS_MLP_TILE = 16 };

/* Noise of a normal distribution passes so many once in 500 million times. */
#define QS_FAR_DEVIATIONS 6.0F

/* Shared by the block. After the activation, the gate's place holds the hidden value. */
struct qs_mlp_tile {
    float gate[QS_MLP_TILE], up[QS_MLP_TILE];
    float gate_variance[QS_MLP_TILE], up_variance[QS_MLP_TILE];
    float outputs[QS_MLP_TILE];
};

/* Over all the sampled outputs. */
struct qs_mlp_spread {
    float squares, variance; /* of their terms */
    float unbounded;         /* the most variance that one hidden value has from the input's */
};

struct qs_mlp_task {
    uint32_t token, expert, first; /* the first of the tile's hidden values */
    uint32_t first_output;
    float weight;
};

/* The root mean square of a format's rounding error, as a share of the value. */
QS_INLINE float qs_rounding_share(uint32_t format)
{
    return format == QS_E2M1   ? 0.085F
           : format == QS_E4M3 ? 0.027F
           : format == QS_E5M2 ? 0.054F
                               : 0x1p-8F;
}

/* Of values that are stored between steps, which no kernel keeps in 4 bits. */
QS_INLINE float qs_storage_share(const struct qs_moe_args *moe)
{
    return qs_rounding_share(moe->rounding == QS_E2M1 ? (uint32_t)QS_E4M3 : moe->rounding);
}

/* FP4 loses what is small beside the `largest` of its block. A static scale clips, and flushes. */
QS_INLINE float qs_rounding_variance(const struct qs_moe_args *moe, float value, float largest)
{
    bool is_fp4 = moe->rounding == QS_E2M1;
    struct qs_format_range range = qs_range_of(is_fp4 ? QS_E4M3 : (enum qs_format)moe->rounding);
    float size = qs_magnitude(value), rounded = size * qs_rounding_share(moe->rounding);
    float codes = is_fp4 ? qs_range_of(QS_E2M1).largest : 1;
    bool has_range = moe->is_static || moe->rounding == QS_FP16;
    float lost = (is_fp4 ? largest / 40 : 0) + (has_range ? range.vanishing * codes : 0);
    float clipped = has_range ? size - qs_at_most(size, range.largest * codes) : 0;
    lost = qs_at_most(lost, size);
    return rounded * rounded + lost * lost + clipped * clipped;
}

/* Codes 4 x quad and on, with the first in the lowest bits. */
QS_INLINE uint64_t qs_load_quad(const struct qs_moe_matrix *matrix, const uint8_t *codes,
                                uint32_t quad)
{
    if (matrix->bits == 4)
        return ((const uint16_t *)codes)[quad];
    return matrix->bits == 8 ? ((const uint32_t *)codes)[quad] : ((const uint64_t *)codes)[quad];
}

QS_INLINE float qs_take_value(const struct qs_moe_matrix *matrix, uint64_t *quad)
{
    uint32_t code = (uint32_t)*quad & ((1U << matrix->bits) - 1);
    *quad >>= matrix->bits;
    return qs_decode((enum qs_format)matrix->format, code);
}

QS_INLINE float qs_largest_input(const struct qs_moe_args *moe, const uint8_t *codes)
{
    float largest = 0;
    QS_ROLLED
    for (uint32_t i = 0; i < QS_MLP_TILE; i++) {
        float size = qs_magnitude(qs_float_at(codes, moe->input.format, i));
        largest = size > largest ? size : largest;
    }
    return largest;
}

/* TRT-LLM deals each group of rows into piles of 8, in the order in which its epilogue has them. */
QS_INLINE uint32_t qs_stored_row(const struct qs_moe_args *moe, uint32_t row)
{
    if (!moe->shuffle)
        return row;
    uint32_t inside = row % moe->shuffle, piles = moe->shuffle / 8U;
    return row - inside + inside % piles * 8 + inside / piles;
}

QS_INLINE uint32_t qs_row_of_hidden(const struct qs_moe_args *moe, uint32_t hidden, bool is_gate)
{
    if (moe->order == QS_UP_GATE_INTERLEAVED)
        return qs_stored_row(moe, 2 * hidden + is_gate);
    bool is_second = moe->order == (is_gate ? QS_UP_THEN_GATE : QS_GATE_THEN_UP);
    return qs_stored_row(moe, hidden + (is_second ? moe->down.columns : 0));
}

/* In the units of a product that has been multiplied by `factor`. */
QS_INLINE float qs_bias_of_row(const struct qs_moe_args *moe, const struct qs_moe_matrix *matrix,
                               uint32_t expert, uint32_t row, float factor)
{
    if (!matrix->bias)
        return 0;
    return qs_float_at(matrix->bias, matrix->bias_format, (uint64_t)expert * matrix->rows + row) *
           (moe->is_folded ? factor : 1);
}

/* One thread's part of a gate and an up value. The threads of a row read it side by side. */
QS_INLINE void qs_project_up(const struct qs_moe_args *moe, const struct qs_mlp_task *task,
                             uint32_t thread, struct qs_mlp_tile *tile)
{
    const struct qs_moe_matrix *input = &moe->input, *weight = &moe->gate_up;
    uint32_t at = thread / QS_MLP_TILE, hidden = task->first + at, expert = task->expert;
    struct qs_moe_row x_row = qs_moe_row_at(input, 0, task->token);
    struct qs_moe_row gate_row = qs_moe_row_at(weight, expert, qs_row_of_hidden(moe, hidden, true));
    struct qs_moe_row up_row = qs_moe_row_at(weight, expert, qs_row_of_hidden(moe, hidden, false));
    float factor = qs_expert_number(moe, QS_INPUT_FACTOR, expert) *
                   (moe->token_scales ? moe->token_scales[task->token] : 1) *
                   (moe->routing.weighs_input ? task->weight : 1);
    bool rounds = qs_rounds_input(moe);
    float gate = 0, up = 0, gate_variance = 0, up_variance = 0;
    QS_ROLLED
    for (uint32_t column = thread % QS_MLP_TILE * QS_MLP_TILE; column < input->columns;
         column += QS_MLP_TILE * QS_MLP_TILE) {
        const uint8_t *xs = qs_moe_codes(input, x_row, column);
        const uint8_t *gates = qs_moe_codes(weight, gate_row, column);
        const uint8_t *ups = qs_moe_codes(weight, up_row, column);
        qs_prefetch(gates);
        qs_prefetch(ups);
        float x_scale = factor * qs_moe_scale(input, x_row, column);
        float gate_scale = qs_moe_scale(weight, gate_row, column);
        float up_scale = qs_moe_scale(weight, up_row, column);
        float largest = rounds && moe->rounding == QS_E2M1
                            ? qs_largest_input(moe, xs) * qs_magnitude(x_scale)
                            : 0;
        QS_ROLLED
        for (uint32_t quad = 0; quad < QS_MLP_TILE / 4; quad++) {
            uint64_t x4 = qs_load_quad(input, xs, quad), gate4 = qs_load_quad(weight, gates, quad),
                     up4 = qs_load_quad(weight, ups, quad);
            QS_ROLLED
            for (int i = 0; i < 4; i++) {
                float x = qs_take_value(input, &x4) * x_scale;
                float to_gate = qs_take_value(weight, &gate4) * gate_scale;
                float to_up = qs_take_value(weight, &up4) * up_scale;
                float variance = rounds ? qs_rounding_variance(moe, x, largest) : 0;
                gate += x * to_gate;
                up += x * to_up;
                gate_variance += variance * to_gate * to_gate;
                up_variance += variance * to_up * to_up;
            }
        }
    }
    qs_add_float(&tile->gate[at], gate);
    qs_add_float(&tile->up[at], up);
    if (rounds) {
        qs_add_float(&tile->gate_variance[at], gate_variance);
        qs_add_float(&tile->up_variance[at], up_variance);
    }
}

/* The variance of gate and up carries over as far as the activation follows each. It is probed near
 * and far, since it may be flat at either, and with an up that its own error has enlarged. */
QS_INLINE void qs_make_hidden(const struct qs_moe_args *moe, const struct qs_mlp_task *task,
                              uint32_t at, struct qs_mlp_tile *tile)
{
    uint32_t expert = task->expert, hidden = task->first + at;
    float factor = qs_expert_number(moe, QS_GATE_UP_FACTOR, expert);
    float gate = tile->gate[at] * factor, up = tile->up[at] * factor;
    float stored = qs_storage_share(moe) * qs_storage_share(moe);
    float gate_off =
        qs_square_root(tile->gate_variance[at] * factor * factor + stored * gate * gate);
    float up_off = qs_square_root(tile->up_variance[at] * factor * factor + stored * up * up);
    gate += qs_bias_of_row(moe, &moe->gate_up, expert, qs_row_of_hidden(moe, hidden, true), factor);
    up += qs_bias_of_row(moe, &moe->gate_up, expert, qs_row_of_hidden(moe, hidden, false), factor);
    float far_up = up + (up < 0 ? -2.0F : 2.0F) * up_off, variance = 0;
    QS_ROLLED
    for (int probe = 0; probe < 2; probe++) {
        float reach = probe ? QS_FAR_DEVIATIONS : 1;
        float by_gate = qs_activate(moe, expert, gate + reach * gate_off, far_up) -
                        qs_activate(moe, expert, gate - reach * gate_off, far_up);
        float by_up = qs_activate(moe, expert, gate, up + reach * up_off) -
                      qs_activate(moe, expert, gate, up - reach * up_off);
        float seen = (by_gate * by_gate + by_up * by_up) / (4 * reach * reach);
        variance = seen < variance ? variance : seen;
    }
    tile->gate_variance[at] = variance;
    tile->gate[at] = qs_activate(moe, expert, gate, up);
}

/* A sample's outputs are spread evenly over the row. */
QS_INLINE uint32_t qs_sampled_output(const struct qs_moe_args *moe, uint32_t first, uint32_t at)
{
    return (first + at * moe->output_columns / QS_MLP_TILE) % moe->output_columns;
}

QS_INLINE void qs_project_down(const struct qs_moe_args *moe, const struct qs_mlp_task *task,
                               uint32_t at, struct qs_mlp_tile *tile, struct qs_mlp_spread *spread)
{
    const struct qs_moe_matrix *down = &moe->down;
    uint32_t stored = qs_stored_row(moe, qs_sampled_output(moe, task->first_output, at));
    struct qs_moe_row row = qs_moe_row_at(down, task->expert, stored);
    const uint8_t *codes = qs_moe_codes(down, row, task->first);
    float routed = moe->routing.weighs_input ? 1 : task->weight;
    float factor = qs_expert_number(moe, QS_DOWN_FACTOR, task->expert);
    float scale = routed * factor * qs_moe_scale(down, row, task->first);
    float largest = 0, most_variance = 0, weights = 0;
    QS_ROLLED
    for (uint32_t i = 0; i < QS_MLP_TILE; i++) {
        largest = qs_magnitude(tile->gate[i]) > largest ? qs_magnitude(tile->gate[i]) : largest;
        most_variance =
            tile->gate_variance[i] > most_variance ? tile->gate_variance[i] : most_variance;
    }
    float sum = task->first ? 0 : routed * qs_bias_of_row(moe, down, task->expert, stored, factor);
    spread->squares += sum * sum;
    uint64_t quad = 0;
    QS_ROLLED
    for (uint32_t i = 0; i < QS_MLP_TILE; i++) {
        quad = i % 4 ? quad : qs_load_quad(down, codes, i / 4);
        float weight = qs_take_value(down, &quad) * scale, term = weight * tile->gate[i];
        sum += term;
        weights += weight * weight;
        spread->squares += term * term;
        spread->variance +=
            weight * weight *
            (tile->gate_variance[i] + qs_rounding_variance(moe, tile->gate[i], largest));
    }
    spread->unbounded += qs_rounds_input(moe) ? most_variance * weights / QS_MLP_TILE : 0;
    tile->outputs[at] += sum;
}

/* Run by one whole block. It adds to the tile's outputs, and to every thread's `total`. */
QS_COLD void qs_add_mlp_tile(const struct qs_moe_args *moe, struct qs_mlp_task task,
                             struct qs_mlp_tile *tile, struct qs_mlp_spread *total)
{
    QS_FOR_THREADS (at) {
        if (at < QS_MLP_TILE)
            tile->gate[at] = tile->up[at] = tile->gate_variance[at] = tile->up_variance[at] = 0;
    }
    qs_wait_for_block();
    QS_FOR_THREADS (thread)
        qs_project_up(moe, &task, thread, tile);
    qs_wait_for_block();
    QS_FOR_THREADS (at) {
        if (at < QS_MLP_TILE)
            qs_make_hidden(moe, &task, at, tile);
    }
    qs_wait_for_block();
    struct qs_mlp_spread spread = {0, 0, 0};
    QS_FOR_THREADS (at) {
        if (at < QS_MLP_TILE)
            qs_project_down(moe, &task, at, tile, &spread);
    }
    total->squares += qs_sum_in_block(spread.squares);
    total->variance += qs_sum_in_block(spread.variance);
    spread.unbounded = qs_sum_in_block(spread.unbounded);
    total->unbounded = spread.unbounded > total->unbounded ? spread.unbounded : total->unbounded;
}
