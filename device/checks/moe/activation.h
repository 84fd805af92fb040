/* One expert's activation. A GLU is f(alpha, gate) x (up + beta), after both have been clamped. */
#pragma once

#include "device/common/routing.h"

/* The limit of `swiglu-step` where the op is given none. */
#define QS_STEP_LIMIT 7.0F

QS_INLINE float qs_at_most(float value, float limit)
{
    return value > limit ? limit : value;
}

/* limit x tanh(value / limit) */
QS_INLINE float qs_soft_cap(float value, float limit)
{
    float ratio = value / limit;
    return qs_magnitude(ratio) < 0x1p-6F ? value : limit * (2 * qs_sigmoid(2 * ratio) - 1);
}

/* The normal distribution, to within 2e-4, which is as close as GELU's two forms are. */
QS_INLINE float qs_normal_below(float value)
{
    return qs_sigmoid(1.5957691F * (value + 0.044715F * value * value * value));
}

/* An activation with no gate is applied to `gate`. The result is times the hidden factor. */
QS_COLD float qs_activate(const struct qs_moe_args *moe, uint32_t expert, float gate, float up)
{
    uint32_t activation = moe->activation;
    bool is_folded = moe->is_folded && moe->order != QS_NO_GATE && activation != QS_MOE_SITU;
    float unit = is_folded ? qs_expert_number(moe, QS_GATE_UP_FACTOR, expert) : 1;
    float alpha = qs_expert_number(moe, QS_GATE_ALPHA, expert);
    float beta = qs_expert_number(moe, QS_UP_BETA, expert) * unit;
    float limit = qs_expert_number(moe, QS_CLAMP_LIMIT, expert) * unit;
    if (activation == QS_MOE_SWIGLU_STEP && !qs_is_finite(limit))
        limit = QS_STEP_LIMIT;
    float capped = qs_at_most(gate, limit), clamped = -qs_at_most(-qs_at_most(up, limit), limit);
    float positive = gate > 0 ? gate : 0, result = gate;
    if (activation == QS_MOE_SWIGLU || activation == QS_MOE_SWIGLU_BIAS) {
        result = capped * qs_sigmoid(alpha * capped) * (clamped + beta);
    } else if (activation == QS_MOE_GEGLU || activation == QS_MOE_GEGLU_TANH) {
        result = capped * qs_normal_below(alpha * capped) * (clamped + beta);
    } else if (activation == QS_MOE_SWIGLU_STEP) {
        result = qs_at_most(gate * qs_sigmoid(gate), limit) * clamped;
    } else if (activation == QS_MOE_SITU) {
        result = qs_soft_cap(capped, alpha) * qs_sigmoid(capped) * qs_soft_cap(clamped, beta);
    } else if (activation == QS_MOE_GELU || activation == QS_MOE_SILU) {
        result = gate * (activation == QS_MOE_GELU ? qs_normal_below(gate) : qs_sigmoid(gate));
    } else if (activation != QS_MOE_IDENTITY) {
        result = activation == QS_MOE_CLAMPED_RELU2 ? qs_soft_cap(positive, limit) : positive;
        result *= activation == QS_MOE_RELU ? 1 : result;
    }
    return result * qs_expert_number(moe, QS_HIDDEN_FACTOR, expert) / unit;
}
