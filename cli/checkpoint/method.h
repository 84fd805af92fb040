/* A method: how a module's weight is coded, and which scales go with it. */
#pragma once

#include "cli/checkpoint/names.h"
#include "cli/checkpoint/safetensors/safetensors.h"
#include "core/call/granularity.h"

enum qs_coding {
    QS_CODING_UNSTATED,
    QS_CODING_PLAIN,
    QS_CODING_UNKNOWN,
    QS_CODING_FP8,
    QS_CODING_FP4,
    QS_CODING_INT8,
    QS_CODING_PACKED_INT, /* into 32-bit words, with half the range added */
};

struct qs_method {
    const char *name;
    enum qs_coding coding;
    struct qs_granularity granularity; /* QS_NO_GRANULARITY leaves it to the scale's shape */
    enum qs_format scale_format;       /* QS_FP32 stands for any float */
    unsigned needs;                    /* QS_HAS bits */
    uint8_t packed_bits;
    bool needs_powers_of_two;
    bool is_inferred; /* from dtypes and shapes */
};

#define QS_BY(granularity_kind)                                                                    \
    {                                                                                              \
        .kind = QS_PER_##granularity_kind                                                          \
    }
#define QS_BLOCKS(block_rows, block_columns)                                                       \
    {                                                                                              \
        block_columns, block_rows, QS_PER_BLOCK                                                    \
    }

/* The most rows or columns that a block may have. */
enum { QS_MAX_BLOCK = UINT16_MAX };

extern const struct qs_method qs_plain, qs_fp8, qs_int8, qs_mxfp8, qs_mxfp4, qs_nvfp4;

static inline bool qs_is_known(const struct qs_method *method)
{
    return method->coding > QS_CODING_UNKNOWN;
}

bool qs_methods_agree(const struct qs_method *left, const struct qs_method *right);

/* Whether a weight of this dtype can be in this coding. */
bool qs_can_hold(const struct qs_stored *weight, enum qs_coding coding);

/* The method that the dtypes suggest. The scale may be null. */
struct qs_method qs_infer_method(const struct qs_stored *weight, const struct qs_stored *scale,
                                 bool has_global);

/* Such as "FP8 per 128 x 128 block". */
struct qs_name qs_method_text(const struct qs_method *method);
struct qs_name qs_granularity_text(struct qs_granularity granularity);
