/* A scale with the data that it belongs to, as the checks that read both see them.
 * core/plan/scaled_tensor.c builds it. */
#pragma once

#include "device/protocol/quantizer.h"

/* How a scale's row and column become an index into its operand's shape. In words, each row is
 * padded to a multiple of four. The last is for scales/indices.h, which reads no scale. */
enum qs_scale_order { QS_IN_ROWS, QS_AXES_SWAPPED, QS_AS_STORED, QS_IN_WORDS, QS_BY_INDICES };

enum qs_scaled_tensor_flag {
    QS_PER_MATRIX = 1,       /* a scale covers a whole tensor, expert or shard */
    QS_MAY_BE_SHARDED = 2,   /* each matrix may be a gate and an up projection, with a scale each */
    QS_COUNTS_CODES = 4,     /* no quantizer was seen, so only the codes can show clipping */
    QS_UNDERFLOW_SEEN = 8,   /* its quantizer has been checked for that */
    QS_DATA_IS_SWAPPED = 16, /* it is column-major, so its rows here are its columns */
    QS_IS_REPACKED = 32, /* its codes are in a kernel's own order, and its scales may be negative */
    QS_PLACES_ARE_EXACT = 64, /* the rule or the words say where each scale lies */
    QS_IS_ASSERTED = 128, /* the kernel asserts that its scales are powers of two, in every row */
};

/* A scale with its data, in a slot that is labelled as the data. Either grid may have no base: data
 * that is unknown, or a scale of 1. */
struct qs_scaled_tensor {
    struct qs_grid data, scales;
    uint32_t rows, columns; /* of the data, in values; rows run on from one matrix to the next */
    uint32_t matrix_rows, block_rows, block_columns;
    uint8_t scale_operand;
    uint8_t order;             /* enum qs_scale_order */
    uint8_t flags;             /* enum qs_scaled_tensor_flag */
    uint8_t power_of_two_from; /* the first generation of GPU that needs that, plus one; or 0 */
};

/* Whether the kernel keeps only the exponent of each scale, on this generation of GPU. */
QS_INLINE bool qs_cuts_scales(const struct qs_scaled_tensor *scaled, uint32_t generation)
{
    return scaled->power_of_two_from && scaled->power_of_two_from <= generation + 1;
}

/* Some of what a quantizer wrote on one run. The codes are the fingerprint: if they are still there
 * at a consumer, they must be decoded with the same scales. */
enum { QS_PRODUCER_SAMPLES = 64, QS_PRODUCER_SLOTS = 256 };
struct qs_producer_sample {
    uint32_t row, column, code;
    float scale; /* 0 if it has nothing to tell */
};
struct qs_producer_samples {
    uint32_t site;
    uint64_t run;
    struct qs_producer_sample samples[QS_PRODUCER_SAMPLES];
};

enum qs_flaw {
    QS_NEGATIVE,
    QS_FRACTIONAL, /* not a power of two */
    QS_VANISHED,   /* zero, over data */
    QS_SUBNORMAL,  /* over data */
    QS_STALE,      /* counted in matrices */
    QS_SATURATED,  /* these two are counted in codes */
    QS_TINY,
    QS_FLAW_COUNT,
    QS_STRAY = QS_NEGATIVE, /* an index outside its scales, in a tally that counts nothing else */
};

/* A value that differs from its recomputation, and how many were compared. */
struct qs_difference {
    double found, expected, among;
};
