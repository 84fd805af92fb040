/* Builds the healthy operands, and declares the ops on them through quantsan.h. */
#include "cli/selftest/model.h"

#include "device/format/decode.h"
#include "device/protocol/job.h"
#include "include/quantsan.h"

static const struct {
    const char *name, *kind, *lines;
} rules[] = {
    {"quantize", "quantize",
     "named x codes scales\n input x\n output codes\n output_scale scales\n"
     "quantizes x codes scales=scales block=32 epsilon=1e-10"},
    {"gemm", "gemm",
     "named codes scales w w_scales y\n input codes\n input_scale scales of=codes shape=1x32\n"
     "weight w\n weight_scale w_scales of=w shape=1x32\n output y\n"
     "multiplies codes w y input-scale=scales weight-scale=w_scales"},
    {"quantize_static", "quantize",
     "named key scale key_codes\n input key\n input_scale scale static\n output key_codes\n"
     "quantizes key key_codes global=scale"},
    {"kv_write", "kv-write",
     "named key cache slots scale\n input key tokens=0\n cache cache\n k_scale scale\n"
     "rows slots slots\n applies k scale\n applies v scale"},
    {"attention", "attention",
     "named key cache attended table lengths read_scale\n input key tokens=0\n cache cache\n"
     "output attended tokens=0\n k_scale read_scale\n reads table table lengths\n"
     "applies k read_scale\n applies v read_scale\n attends key cache cache scale=0.088"},
    {"fused_gemm", "gemm",
     "named x w shard_scales\n input x\n weight w\n weight_scale shard_scales of=w shape=row"},
};

uint16_t qs_bf16_of(float value)
{
    uint32_t bits = qs_bits_of_float(value);
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

/* Each block has one code at the top of the range, as a quantizer leaves it. */
static uint8_t code_at(uint32_t row, uint32_t column)
{
    uint32_t mixed = (row * QS_WIDTH + column + 1) * 0x9E3779B1U;
    mixed = (mixed ^ mixed >> 15) * 0x85EBCA6BU;
    return (mixed >> 8 & 0x80) | (column % QS_MX_BLOCK == 7 ? 0x7E : 0x50 + (mixed >> 24) % 0x28);
}

static float value_of(const uint8_t *codes, const uint8_t *scales, int column)
{
    return qs_decode(QS_E4M3, codes[column]) * qs_decode(QS_E8M0, scales[column / QS_MX_BLOCK]);
}

static void fill_token(struct qs_model *model, int token)
{
    model->table[token] = token + 1;
    model->slots[token] = model->table[token] * QS_PAGE_TOKENS;
    model->lengths[token] = 1;
    for (int i = 0; i < QS_WIDTH; i++) {
        uint8_t code = code_at(token, i);
        model->codes[token][i] = model->key_codes[token][i] = model->cache[token + 1][0][i] = code;
        model->scales[token][i / QS_MX_BLOCK] = 119 + (token + i / QS_MX_BLOCK) % 3;
        model->x[token][i] = qs_bf16_of(value_of(model->codes[token], model->scales[token], i));
        model->key[token][i] = model->attended[token][i] =
            qs_bf16_of(qs_decode(QS_E4M3, code) * model->scale);
    }
    for (int channel = 0; channel < QS_CHANNELS; channel++) {
        double sum = 0;
        for (int i = 0; i < QS_WIDTH; i++)
            sum += (double)value_of(model->codes[token], model->scales[token], i) *
                   value_of(model->w[channel], model->w_scales[channel], i);
        model->y[token][channel] = qs_bf16_of((float)sum);
    }
}

void qs_model_make_healthy(struct qs_model *model)
{
    *model = (struct qs_model){
        .scale = 0x1p-6F, .read_scale = 0x1p-6F, .w_scales_shape = {QS_CHANNELS, QS_ROW_BLOCKS}};
    for (int channel = 0; channel < QS_CHANNELS; channel++) {
        model->shard_scales[channel] = channel < QS_CHANNELS / 2 ? 0x1p-8F : 0x1p-9F;
        for (int i = 0; i < QS_WIDTH; i++) {
            model->w[channel][i] = code_at(QS_TOKENS + channel, i);
            model->w_scales[channel][i / QS_MX_BLOCK] = 114 + (channel + i / QS_MX_BLOCK) % 3;
        }
    }
    for (int token = 0; token < QS_TOKENS; token++)
        fill_token(model, token);
}

void qs_model_write_rules(const char *prefix, unsigned ops, FILE *file)
{
    QS_FOR_OPERANDS (i, ops)
        fprintf(file, "rule %s%s %s\nfunction %s%s\n%s\n", prefix, rules[i].name, rules[i].kind,
                prefix, rules[i].name, rules[i].lines);
}

static int launch_nothing(void *unused)
{
    (void)unused;
    return 0;
}

void qs_model_run(const struct qs_model *model, const char *prefix, unsigned ops,
                  const void *memory, int device, void *stream)
{
    static const int64_t rows[] = {QS_TOKENS, QS_WIDTH}, blocks[] = {QS_TOKENS, QS_ROW_BLOCKS},
                         weight[] = {QS_CHANNELS, QS_WIDTH}, product[] = {QS_TOKENS, QS_CHANNELS},
                         pages[] = {QS_PAGES, QS_PAGE_TOKENS, QS_WIDTH}, list[] = {QS_TOKENS, 1};
#define TENSOR(field, dtype, rank, shape)                                                          \
    {                                                                                              \
#field, &(struct quantsan_tensor){(const char *)memory + offsetof(struct qs_model, field), \
                                          device, QUANTSAN_##dtype, rank, shape, NULL },           \
                                          0                                                        \
    }
    const struct quantsan_argument arguments[] = {
        TENSOR(x, BF16, 2, rows),
        TENSOR(codes, E4M3, 2, rows),
        TENSOR(scales, E8M0, 2, blocks),
        TENSOR(w, E4M3, 2, weight),
        TENSOR(w_scales, E8M0, 2, model->w_scales_shape),
        TENSOR(shard_scales, FP32, 1, weight),
        TENSOR(y, BF16, 2, product),
        TENSOR(key, BF16, 2, rows),
        TENSOR(attended, BF16, 2, rows),
        TENSOR(key_codes, E4M3, 2, rows),
        TENSOR(cache, E4M3, 3, pages),
        TENSOR(slots, INT32, 1, list),
        TENSOR(table, INT32, 2, list),
        TENSOR(lengths, INT32, 1, list),
        TENSOR(scale, FP32, 0, NULL),
        TENSOR(read_scale, FP32, 0, NULL),
    };
    QS_FOR_OPERANDS (i, ops) {
        char name[64];
        snprintf(name, sizeof name, "%s%s", prefix, rules[i].name);
        quantsan_op(name, arguments, sizeof arguments / sizeof *arguments, stream, launch_nothing,
                    NULL);
    }
}
