/* The dequantization scales that a KV write stores with, or that attention reads with. Each is a
 * product of host numbers, which freeze at capture, and of tensors, which are read at each run. */
#pragma once

#include "device/platform/platform.h"

enum qs_side { QS_K_SIDE, QS_V_SIDE, QS_Q_SIDE, QS_SIDE_COUNT };

enum qs_factor_kind {
    QS_UNSEEN,
    QS_EXPLICIT,
    QS_EXPLICIT_UNLESS_1, /* at 1.0, the caller may apply it after the kernel */
    QS_WITH_SOFTMAX,      /* with Q's scale and whatever the model puts on its softmax */
};

enum { QS_FACTOR_TENSORS = 2 };

/* Of scales that go by head, the first and the last stand for all. */
enum { QS_HEADS_COMPARED = 2 };

struct qs_factor {
    const char *name; /* a host address, as in a label */
    const float *tensors[QS_FACTOR_TENSORS];
    int32_t last_head[QS_FACTOR_TENSORS]; /* in elements */
    float constant;
    uint8_t inverted; /* a bit per tensor */
    uint8_t kind;     /* enum qs_factor_kind */
};

/* All zeros is an op that has none to check. */
struct qs_kv_factors {
    struct qs_factor sides[QS_SIDE_COUNT];
    struct qs_factor query; /* what attention's queries were quantized with */
    bool checked;
    bool is_unscaled; /* the cache is 16-bit */
    bool writes;
    bool makes_queries;     /* with Q's side, whether or not the rest is checked */
    bool hides_query_scale; /* the queries are FP8, from a quantizer that was not seen */
    uint8_t cache_format;   /* enum qs_format */
    uint16_t head_size;     /* of the queries */
};

QS_INLINE float qs_factor_value(const struct qs_factor *factor, int head)
{
    float value = factor->constant;
    QS_ROLLED
    for (int i = 0; i < QS_FACTOR_TENSORS && factor->tensors[i]; i++) {
        float term = factor->tensors[i][head ? factor->last_head[i] : 0];
        value = factor->inverted >> i & 1 ? value / term : value * term;
    }
    return value;
}
