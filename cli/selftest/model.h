/* The self-test's model: the operands of a few ops, and their rules. The ops launch nothing, since
 * their outputs are worked out beforehand. So a fault is a change to one struct. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

enum { QS_TOKENS = 16, QS_WIDTH = 128, QS_CHANNELS = 64, QS_MX_BLOCK = 32, QS_PAGE_TOKENS = 4 };
enum { QS_ROW_BLOCKS = QS_WIDTH / QS_MX_BLOCK, QS_PAGES = QS_TOKENS + 1 };

struct qs_model {
    /* MXFP8: `x` is quantized to `codes`, which are multiplied with `w`. */
    _Alignas(256) uint16_t x[QS_TOKENS][QS_WIDTH];
    uint8_t codes[QS_TOKENS][QS_WIDTH], scales[QS_TOKENS][QS_ROW_BLOCKS];
    uint8_t w[QS_CHANNELS][QS_WIDTH], w_scales[QS_CHANNELS][QS_ROW_BLOCKS];
    uint16_t y[QS_TOKENS][QS_CHANNELS];
    float shard_scales[QS_CHANNELS]; /* for `w` as a gate and an up projection */

    /* FP8 with one static scale: `key` is quantized to `key_codes`, and to the cache. */
    uint16_t key[QS_TOKENS][QS_WIDTH], attended[QS_TOKENS][QS_WIDTH];
    uint8_t key_codes[QS_TOKENS][QS_WIDTH], cache[QS_PAGES][QS_PAGE_TOKENS][QS_WIDTH];
    int32_t slots[QS_TOKENS], table[QS_TOKENS], lengths[QS_TOKENS];
    float scale, read_scale;

    int64_t w_scales_shape[2];
    bool is_update; /* the fault is a lasting change to a model that has run */
};

/* A bit each, in the order in which they run. */
enum qs_model_op {
    QS_QUANTIZES = 1,
    QS_MULTIPLIES = 2,
    QS_QUANTIZES_STATIC = 4,
    QS_WRITES_KV = 8,
    QS_ATTENDS = 16,
    QS_MULTIPLIES_SHARDS = 32
};

void qs_model_make_healthy(struct qs_model *model);

/* Each op's name begins with `prefix`. */
void qs_model_write_rules(const char *prefix, unsigned ops, FILE *file);

/* `memory` is where the model has been, or will be, copied to. */
void qs_model_run(const struct qs_model *model, const char *prefix, unsigned ops,
                  const void *memory, int device, void *stream);

uint16_t qs_bf16_of(float value);
