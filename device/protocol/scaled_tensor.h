/* A scale with the data that it belongs to, as the checks that read both see them. Each of these
 * takes an operand of the job, and core/plan/scaled_tensor.c builds them. */
#pragma once

#include "device/protocol/quantizer_args.h"

/* How a scale's row and column become an index into its operand's shape. */
enum qs_scale_order { QS_IN_ROWS, QS_AXES_SWAPPED, QS_AS_STORED };

enum qs_scaled_tensor_flag {
    QS_PER_MATRIX = 1,       /* a scale covers a whole tensor, expert or shard */
    QS_MAY_BE_SHARDED = 2,   /* each matrix may be a gate and an up projection, with a scale each */
    QS_COUNTS_CODES = 4,     /* no quantizer was seen, so only the codes can show clipping */
    QS_UNDERFLOW_SEEN = 8,   /* its quantizer has been checked for that */
    QS_DATA_IS_SWAPPED = 16, /* it is column-major, so its rows here are its columns */
};

/* Its operand is labelled as the data. Either grid may have no base: data that is unknown, or a
 * scale of 1. */
struct qs_scaled_tensor {
    struct qs_grid data, scales;
    uint32_t rows, columns; /* of the data, in values; rows run on from one matrix to the next */
    uint32_t matrix_rows, block_rows, block_columns;
    uint8_t scale_operand;
    uint8_t order;             /* enum qs_scale_order */
    uint8_t flags;             /* enum qs_scaled_tensor_flag */
    uint8_t power_of_two_from; /* the first generation of GPU that needs that, plus one; or 0 */
};

/* A dense GEMM. Its operand is labelled as the output, and the two before it pair the input and the
 * weight with their scales. */
struct qs_gemm {
    struct qs_grid output, bias;
    const float *alpha; /* if null, it is `alpha_number` */
    float alpha_number;
    uint32_t short_sums; /* how many terms the tensor cores may add up with few bits */
};

/* A consumer of codes that a checked quantizer may have written. */
struct qs_producer_check {
    uint32_t producer;    /* its site; QS_NO_SITE if there is none */
    uint32_t scale_reach; /* bytes that may be read from the consumer's scales */
    uint8_t scaled;       /* the consumer's operand */
};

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
    QS_FLAW_COUNT
};

/* What the blocks of one call have found in a pairing. All zeros is empty. */
struct qs_scale_tally {
    uint32_t count[QS_FLAW_COUNT], first_inverted[QS_FLAW_COUNT];
    uint32_t largest, least_inverted; /* of the scales' keys */
    uint32_t scales_claimed, matrices_claimed;
    uint32_t codes;       /* sampled, and not zero */
    uint32_t fingerprint; /* of the shards' scales */
    uint64_t stale_peak;  /* of the first stale matrix, under its inverted number */
};

/* The same for a product, or for the round trip of a comparison. */
struct qs_errors {
    uint64_t count, among;
    uint64_t worst; /* the bits of a float */
    uint64_t first; /* inverted; in a product, above the bits of the float expected there */
};

/* What the records of these checks hold in `values`. */
enum { QS_FLAW_VALUE, QS_FLAW_AMONG, QS_FLAW_RATIO, QS_FLAW_PEAK };
enum { QS_ERROR_FOUND, QS_ERROR_EXPECTED, QS_ERROR_AMONG, QS_ERROR_WORST };
enum { QS_ERROR_PRODUCER = QS_ERROR_WORST };

/* A `detail` of a round trip is the layout that would have fitted. */
enum qs_fit {
    QS_NONE_FITS,
    QS_FITS_LINEAR,
    QS_FITS_TRANSPOSED,
    QS_FITS_128X4,
    QS_FITS_8X4,
    QS_FIT_COUNT
};
