/* A dense or grouped GEMM without its weight: where it reads and writes its rows, and by which
 * matrix it multiplies each. core/plan/activations.c builds it, and device/common/activations.h
 * reads it. */
#pragma once

#include "device/protocol/indices.h"
#include "device/protocol/mailbox.h"
#include "device/protocol/scaled_tensor.h"

/* A product's own lists take the places that its source of rows leaves free. */
enum { QS_GATHER_LIST = 1, QS_SCATTER_LIST, QS_SCALE_STARTS_LIST };

enum qs_activations_flag {
    QS_SORTED_INPUT = 1, /* its rows are in the list's order, not numbered by the list's items */
    QS_SORTED_OUTPUT = 2,
    QS_SPACED_SCALES = 4, /* each group's input scales start a new tile of 128 rows */
    QS_ALPHA_PER_MATRIX = 8,
    QS_TOKENS_IN_INPUT = 16, /* its rows follow the batch's tokens, with as many for each */
    QS_TOKENS_IN_OUTPUT = 32,
};

struct qs_activations {
    struct qs_scaled_tensor input;
    struct qs_grid output; /* `splits` matrices, whose sum is the result */
    struct qs_indices lists[QS_MAX_ROW_LISTS];
    const float *alpha;     /* if null, it is `alpha_number` */
    const uint8_t *routing; /* null if the op applies no routing weights */
    float alpha_number;
    uint32_t output_rows, output_columns;
    uint32_t positions; /* the rows that the kernel goes through, live or not */
    uint32_t routes;    /* pairs of a token and an expert; a higher number is padding */
    uint32_t stack;     /* matrices in the weight */
    uint32_t tile;      /* positions in a row that share a matrix, where that is fixed */
    uint16_t top_k;     /* routes that share an input row */
    uint8_t splits;
    uint8_t source;         /* enum qs_row_source; QS_ROWS_OF_BATCH if dense or batched */
    uint8_t routing_format; /* enum qs_format */
    uint8_t flags;          /* enum qs_activations_flag */
};

/* Whether it matters which matrix a row belongs to. */
QS_INLINE bool qs_is_grouped(const struct qs_activations *activations)
{
    return activations->stack > 1 || activations->source != QS_ROWS_OF_BATCH;
}
