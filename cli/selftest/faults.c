/* Defines each planted fault as a change to the healthy model. */
#include "cli/selftest/faults.h"

#include <math.h>

#include "device/format/decode.h"

static void plant_nan(struct qs_model *model)
{
    model->codes[3][40] = 0x7F;
}

static void plant_inf(struct qs_model *model)
{
    model->y[5][9] = qs_bf16_of(INFINITY);
}

static void plant_scale_nan(struct qs_model *model)
{
    model->w_scales[17][2] = 0xFF;
}

static void plant_scale_invalid(struct qs_model *model)
{
    model->scale = 0;
}

static void plant_floor(struct qs_model *model)
{
    memset(&model->codes[2][QS_MX_BLOCK], 0, QS_MX_BLOCK);
    model->scales[2][1] = 127;
}

static void plant_underflow(struct qs_model *model)
{
    for (int token = 0; token < QS_TOKENS / 4; token++) {
        memset(model->codes[token], 0, QS_WIDTH);
        for (int i = 0; i < QS_WIDTH; i++)
            model->x[token][i] = qs_bf16_of(qs_decode(QS_BF16, model->x[token][i]) * 0x1p-60F);
    }
}

static void plant_short_scale(struct qs_model *model)
{
    model->w_scales_shape[0] /= 2;
}

static void plant_clipping(struct qs_model *model)
{
    for (int token = 0; token < QS_TOKENS; token++) {
        model->key[token][0] = qs_bf16_of(2000 * model->scale);
        model->key_codes[token][0] = 0x7E;
    }
}

/* Requantized to the gate's scale, which is twice as large: one step of the exponent. */
static void plant_stale(struct qs_model *model)
{
    for (int channel = QS_CHANNELS / 2; channel < QS_CHANNELS; channel++)
        for (int i = 0; i < QS_WIDTH; i++)
            model->w[channel][i] -= 8;
}

static void plant_quant_error(struct qs_model *model)
{
    for (int token = 0; token < QS_TOKENS; token++)
        model->scales[token][0]++;
}

static void plant_gemm_error(struct qs_model *model)
{
    memset(model->y[QS_TOKENS - 1], 0, sizeof *model->y);
}

/* Each sequence has one token, so attention gives that token's value. */
static void read_cache_with(struct qs_model *model, float scale)
{
    model->read_scale = scale;
    for (int token = 0; token < QS_TOKENS; token++)
        for (int i = 0; i < QS_WIDTH; i++)
            model->attended[token][i] =
                qs_bf16_of(qs_decode(QS_E4M3, model->key_codes[token][i]) * scale);
}

static void plant_drift(struct qs_model *model)
{
    for (int channel = 0; channel < QS_CHANNELS; channel++)
        model->shard_scales[channel] *= 1.5F;
    model->is_update = true;
}

static void plant_default(struct qs_model *model)
{
    read_cache_with(model, 1);
}

static void plant_mismatch(struct qs_model *model)
{
    read_cache_with(model, 1 / model->scale);
}

static void plant_wrong_page(struct qs_model *model)
{
    memcpy(model->attended[QS_TOKENS - 1], model->attended[0], sizeof *model->attended);
}

/* KV writes come last, since one sets the live rows for the ops that follow. */
const struct qs_planted_fault qs_planted_faults[] = {
    {"nan", "an FP8 input of a GEMM holds 0x7F", QS_MULTIPLIES, plant_nan},
    {"inf", "a GEMM's output overflows", QS_MULTIPLIES, plant_inf},
    {"scale-nan", "an E8M0 weight scale is 0xFF", QS_MULTIPLIES, plant_scale_nan},
    {"scale-invalid", "a static scale is zero", QS_QUANTIZES_STATIC, plant_scale_invalid},
    {"scale-floor", "a quantizer turns a block into zeros", QS_QUANTIZES, plant_floor},
    {"scale-underflow", "a quarter of the blocks are too small to scale", QS_QUANTIZES,
     plant_underflow},
    {"scale-shape", "half of a weight's scales are missing", QS_MULTIPLIES, plant_short_scale},
    {"clipping", "a static scale is too small for the data", QS_QUANTIZES_STATIC, plant_clipping},
    {"scale-stale", "a requantized shard keeps its old scale", QS_MULTIPLIES_SHARDS, plant_stale},
    {"quant-error", "a quantizer stores scales that are twice too large", QS_QUANTIZES,
     plant_quant_error},
    {"gemm-error", "a GEMM leaves out its last row", QS_MULTIPLIES, plant_gemm_error},
    {"weight-drift", "an update multiplies a weight's scales by 1.5", QS_MULTIPLIES_SHARDS,
     plant_drift},
    {"kv-scale-default", "a scaled KV cache is read with 1.0", QS_WRITES_KV | QS_ATTENDS,
     plant_default},
    {"kv-scale-mismatch", "a KV cache is read with the inverse scale", QS_WRITES_KV | QS_ATTENDS,
     plant_mismatch},
    {"attention-error", "attention reads another sequence's page", QS_WRITES_KV | QS_ATTENDS,
     plant_wrong_page},
    {0}};

struct qs_prefix qs_fault_prefix(const struct qs_planted_fault *fault, bool is_planted)
{
    struct qs_prefix prefix;
    snprintf(prefix.text, sizeof prefix.text, "%s%d_", is_planted ? "fault" : "twin",
             (int)(fault - qs_planted_faults) + 1);
    return prefix;
}
