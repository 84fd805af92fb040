/* Finds the live rows of a dense or grouped GEMM. The lists are not trusted: a row is live only if
 * all that it leads to lies inside the operands. */
#pragma once

#include "device/common/rows.h"
#include "device/common/scale_access.h"
#include "device/protocol/activations.h"

/* output row = routing * (alpha * input row . matrix + the matrix's bias) */
struct qs_product_row {
    uint32_t position;
    uint32_t input, output; /* for qs_row_at */
    uint32_t input_scale;   /* for qs_scale_at, in place of `input` */
    uint32_t matrix;
    float alpha, routing;
};

/* The matrix of a position, which is negative if it has none, and the first position of its group
 * where the lists tell. */
struct qs_group {
    int64_t matrix, start;
};

/* The last `stack` offsets are the groups' ends. */
QS_INLINE struct qs_group qs_group_below(const struct qs_activations *gemm, uint32_t position)
{
    const struct qs_indices *offsets = &gemm->lists[0];
    uint32_t first = offsets->count - gemm->stack, low = first, high = offsets->count;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (qs_index(offsets, middle) > position)
            high = middle;
        else
            low = middle + 1;
    }
    struct qs_group group = {(int64_t)low - first, low ? qs_index(offsets, low - 1) : 0};
    if (low == offsets->count || (gemm->stack > 1 && group.start > position))
        group.matrix = -1;
    return group;
}

QS_INLINE struct qs_group qs_group_of(const struct qs_activations *gemm, uint32_t position)
{
    const struct qs_indices *lists = gemm->lists;
    uint32_t tile = position / gemm->tile;
    struct qs_group group = {tile, 0};
    if (gemm->source == QS_ROWS_BELOW)
        return qs_group_below(gemm, position);
    if (gemm->source == QS_ROWS_RANGES) {
        group.matrix = qs_range_of_row(lists, position);
        group.start = qs_index(&lists[0], group.matrix);
    } else if (gemm->source == QS_ROWS_GROUPS) {
        group.matrix = qs_index(&lists[0], position);
    } else if (gemm->source == QS_ROWS_LISTED) {
        group.matrix = position < qs_index(&lists[1], 0) ? qs_index(&lists[2], tile) : -1;
    } else if (gemm->source == QS_ROWS_COUNTS) {
        group.matrix = position % gemm->tile < qs_index(&lists[0], tile) ? group.matrix : -1;
    }
    return group;
}

/* Negative if the row has no scales. */
QS_INLINE int64_t qs_input_scale_row(const struct qs_activations *gemm, struct qs_group group,
                                     int64_t input)
{
    const struct qs_indices *starts = &gemm->lists[QS_SCALE_STARTS_LIST];
    if (!starts->count && !(gemm->flags & QS_SPACED_SCALES))
        return input;
    int64_t start = starts->count ? qs_index(starts, group.matrix)
                                  : (group.start + group.matrix * 127) / 128 * 128;
    int64_t rows = gemm->input.scales.group_rows;
    if (group.start < 0 || start < 0 || start >= rows)
        return -1;
    return start + input - group.start < rows ? start + input - group.start : -1;
}

/* False, with `row` unchanged, unless the op computes a row at this position. */
QS_COLD bool qs_product_row_at(const struct qs_activations *gemm, uint32_t position,
                               struct qs_product_row *row)
{
    const struct qs_indices *lists = gemm->lists;
    struct qs_group group = qs_group_of(gemm, position);
    if (position >= gemm->positions || group.matrix < 0)
        return false;
    /* One matrix serves all the groups. */
    if (gemm->stack == 1)
        group.matrix = 0;

    int64_t route = gemm->source == QS_ROWS_LISTED ? qs_index(&lists[0], position) : position;
    int64_t input = route, output = route;
    if (gemm->source == QS_ROWS_BELOW && lists[QS_GATHER_LIST].count)
        input = qs_index(&lists[QS_GATHER_LIST], position);
    if (gemm->source == QS_ROWS_BELOW && lists[QS_SCATTER_LIST].count)
        output = qs_index(&lists[QS_SCATTER_LIST], position);
    if (route < 0 || route >= gemm->routes || input < 0 || input > INT32_MAX || output < 0)
        return false;
    input = gemm->flags & QS_SORTED_INPUT ? position : (uint32_t)input / gemm->top_k;
    output = gemm->flags & QS_SORTED_OUTPUT ? position : output;
    if (group.matrix >= gemm->stack || input >= gemm->input.rows || output >= gemm->output_rows)
        return false;
    int64_t scale = qs_input_scale_row(gemm, group, input);
    if (scale < 0)
        return false;

    row->position = position;
    row->input = (uint32_t)input;
    row->output = (uint32_t)output;
    row->input_scale = (uint32_t)scale;
    row->matrix = (uint32_t)group.matrix;
    row->alpha = gemm->alpha ? gemm->alpha[gemm->flags & QS_ALPHA_PER_MATRIX ? group.matrix : 0]
                             : gemm->alpha_number;
    row->routing = 1;
    if (gemm->routing) {
        enum qs_format format = (enum qs_format)gemm->routing_format;
        struct qs_codes codes = {0, 0, 0, format == QS_FP32 ? 4U : 2U};
        row->routing = qs_decode(format, qs_load_code(&codes, gemm->routing + route * codes.bytes));
    }
    return true;
}

/* True only where the pass's KV write has said so. Rows that are sorted by expert, with no way back
 * to their tokens, are padding only in a dummy run. */
QS_INLINE bool qs_is_padding_token(const struct qs_job *job, const struct qs_activations *gemm,
                                   const struct qs_product_row *row)
{
    const struct qs_pass *pass = job->header.pass;
    uint32_t tokens = qs_batch_rows(job);
    if (!tokens || !qs_batch_is_current(job))
        return false;
    if (!pass->batch.live_rows)
        return true;
    if (gemm->source == QS_ROWS_OF_BATCH)
        return gemm->tile == tokens && !pass->live[row->position % tokens];
    bool by_input = gemm->flags & QS_TOKENS_IN_INPUT;
    uint32_t rows = by_input ? gemm->input.rows : gemm->output_rows;
    return gemm->flags & (QS_TOKENS_IN_INPUT | QS_TOKENS_IN_OUTPUT) && rows % tokens == 0 &&
           !pass->live[(by_input ? row->input : row->output) / (rows / tokens)];
}

/* Whether the op computes a row at this position, for a token that is not known to be padding. */
QS_INLINE bool qs_live_row_at(const struct qs_job *job, const struct qs_activations *gemm,
                              uint32_t position, struct qs_product_row *row)
{
    return qs_product_row_at(gemm, position, row) && !qs_is_padding_token(job, gemm, row);
}

/* A prime above any count of positions, so a search by this step scatters and misses none. */
enum { QS_SCATTERING_STEP = INT32_MAX };

/* A barrier. Gives every thread the first live row among the positions start, start + step, ...,
 * which wrap around. Both may be -1. Returns false to every thread if there is none. */
QS_COLD bool qs_find_live_row(const struct qs_job *job, const struct qs_activations *gemm,
                              int64_t start, int32_t step, struct qs_product_row *row)
{
    int64_t listed = gemm->source == QS_ROWS_LISTED ? qs_index(&gemm->lists[1], 0) : INT32_MAX;
    uint32_t count = qs_from_leader(listed < 0                 ? 0
                                    : listed < gemm->positions ? (uint32_t)listed
                                                               : gemm->positions);
    if (!count)
        return false;
    uint32_t origin = start < 0 ? count - 1 : (uint32_t)start % count;
    if (!qs_any_in_block(!qs_live_row_at(job, gemm, origin, row)))
        return true;
    uint64_t stride = step < 0 ? count - 1 : (uint32_t)step % count;
    uint32_t found = 0; /* the inverted number of the try */
    QS_ROLLED
    for (uint32_t first = 0; first < count && !found; first += QS_THREADS) {
        QS_FOR_THREADS (thread) {
            uint32_t number = first + thread;
            if (!found && number < count &&
                qs_live_row_at(job, gemm, (uint32_t)((origin + number * stride) % count), row))
                found = ~number;
        }
        found = qs_max_in_block(found);
    }
    /* If a race has changed the lists since, row 0 keeps the caller's reads in bounds. */
    const struct qs_product_row none = {0, 0, 0, 0, 0, 0, 0};
    *row = none;
    if (found)
        qs_product_row_at(gemm, (uint32_t)((origin + ~found * stride) % count), row);
    return found;
}

/* The op's result, with its partial sums added up. */
QS_INLINE float qs_output_at(const struct qs_activations *gemm, uint32_t row, uint32_t column)
{
    float sum = 0;
    QS_ROLLED
    for (uint32_t split = 0; split < gemm->splits; split++, row += gemm->output_rows)
        sum += qs_value_in_row(&gemm->output, qs_row_at(&gemm->output, row), column);
    return sum;
}
