/* The arguments of the check for drift, and what it keeps from run to run. core/plan/watched.c
 * builds the arguments, and core/sites/baselines.c hands out the pool's cells. */
#pragma once

#include "device/format/region.h"

enum {
    QS_WATCHED_WEIGHTS = 2,
    QS_WEIGHT_SCALES = 3, /* of one weight, such as block scales and an alpha for each shard */
    QS_WATCHED_TENSORS = QS_WATCHED_WEIGHTS * (1 + QS_WEIGHT_SCALES),
    QS_KEPT_FACTORS = 7,
    QS_DRIFT_CELLS = 70000, /* 3.2 MiB. DeepSeek-V3's experts take 59,392 */
    QS_NO_SLOT = 0xFF,
};

/* A weight or a scale as a stack of matrices. A weight's rows are its output channels wherever its
 * layout tells. Strides are in bytes. */
struct qs_matrices {
    const uint8_t *base;
    int32_t stack_stride, row_stride, column_stride;
    uint32_t rows, columns;
    uint16_t stack;
    uint8_t bytes;  /* of an element */
    uint8_t format; /* enum qs_format */
};

/* It is cut into parts: each matrix of its stack, into bands of rows. */
struct qs_watched_weight {
    const char *name;
    uint32_t baseline; /* the cell of its struct qs_baseline, which its parts follow */
    uint32_t channels; /* that its rows stand for */
    uint8_t tensor;    /* of its codes, which its scales follow */
    uint8_t scales, bands;
    bool is_swapped;                       /* its rows are its operand's last axis */
    uint8_t scale_slots[QS_WEIGHT_SCALES]; /* in the job */
    /* The slots that say which scale a code has, or QS_NO_SLOT. */
    uint8_t scaled_slots[QS_WEIGHT_SCALES];
};

struct qs_watched {
    uint32_t watch;         /* the cell of the site's struct qs_watch; 0 if nothing is watched */
    uint32_t samples, step; /* of each tensor, and 2^32 over that */
    uint8_t tensor_count, weight_count;
    uint8_t threads_log2; /* for each tensor */
    struct qs_matrices tensors[QS_WATCHED_TENSORS];
    struct qs_watched_weight weights[QS_WATCHED_WEIGHTS];
};

/* What a sample of a part held when it was last sound. A factor is the product of a code's scales.
 * Magnitudes and factors are floats as qs_shorten cuts them. */
struct qs_part {
    uint64_t signs;
    uint32_t parities; /* a hash of one bit, of each of the first codes */
    uint32_t scale_hashes[QS_WEIGHT_SCALES];
    uint16_t code_hash;
    uint16_t magnitude; /* the mean, decoded */
    uint16_t factors[QS_KEPT_FACTORS];
    uint16_t reported;                   /* a hash of the later state that was reported, or 0 */
    uint8_t exponents[QS_WEIGHT_SCALES]; /* of each scale's first sample */
    bool was_empty : 1;                  /* it has held only zeros, and has no scale */
    bool is_dummy : 1;                   /* its values are tiny and evenly spread */
};

struct qs_baseline {
    uint32_t arming;                      /* under which it was taken; 0 if there is none */
    uint32_t addresses[QS_WEIGHT_SCALES]; /* of its scales, cut short */
};

/* In the order in which they are preferred. A record's `detail` is one of the first five. */
enum qs_drift {
    QS_ZEROED,
    QS_EXPERTS_MOVED,
    QS_JUMPED,
    QS_SCALES_ALONE,
    QS_CODES_ALONE,
    /* These are the same faults, but one part is too little evidence of them. */
    QS_PARTS_JUMPED,
    QS_SCALES_SWAPPED,
    QS_EXPONENTS_ALONE,
    QS_EXPERT_ALONE,
    QS_DUMMY_SCALES_KEPT,
    QS_CODES_NUDGED,
    QS_SCALES_NUDGED,
    QS_HALF_UPDATED, /* no fault, but no baseline either while the other half may yet come */
    QS_NO_DRIFT
};

struct qs_drift_finding {
    uint32_t first, last, count; /* of the parts */
    float ratio;                 /* of the first part's magnitudes */
    float scale_ratio;           /* of its factor that moved most */
    uint16_t source;             /* the expert whose codes it now has */
    uint8_t drift;               /* enum qs_drift */
    uint8_t weight;
    uint8_t tensor; /* 0 for that weight's codes, or its scale's number plus one */
    bool is_large;  /* under static scales, this update would leave many blocks short of the top */
};

/* For one site. */
struct qs_watch {
    uint32_t fingerprint; /* of the last run's samples; 0 before the first */
    uint32_t since_step;  /* when the wait began */
    uint16_t commands;    /* plus one, at the last comparison that was armed */
    uint16_t suspicion;   /* a hash of what is waited on */
    uint8_t unsettled;    /* runs for which the samples must yet stay the same */
    uint8_t changes;      /* since the baseline was renewed */
    uint8_t wait;         /* live runs that the rest of an update has left to arrive in, plus one */
    bool changed_again;   /* before they had settled */
    bool is_explained;    /* another check has found an error in a weight since the last change */
    struct qs_drift_finding finding;
};

union qs_drift_cell {
    struct qs_watch watch;
    struct qs_baseline baseline;
    struct qs_part part;
};
