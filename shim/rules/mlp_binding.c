/* Turns the settings of `mlp` lines into a fused MoE, and proves that the checks will read nothing
 * outside its tensors. */
#include <math.h>

#include "core/plan/lower.h"
#include "device/checks/moe/mlp.h"
#include "shim/rules/mlp.h"

/* With these, no offset within a row overflows 32 bits. */
enum { MAX_EXTENT = 1 << 24 };

struct source {
    const struct qs_binding *binding;
    const struct qs_call *call;
    struct qs_mlp_settings settings;
};

static bool is_given(const struct source *from, enum qs_mlp_setting which)
{
    return from->settings.values[which].type != QS_VALUE_NONE;
}

/* Null unless the setting's tensor has an operand line, and is as that line says. */
static const struct qs_call_operand *operand_of(const struct source *from,
                                                enum qs_mlp_setting which)
{
    int index = is_given(from, which)
                    ? qs_operand_of(from->binding->rule, from->call,
                                    from->settings.references[which], which == QS_MLP_OUTPUT)
                    : QS_NO_OPERAND;
    const struct qs_call_operand *operand =
        index == QS_NO_OPERAND ? NULL : &from->call->operands[index];
    bool is_usable = operand && operand->view.data && !operand->is_cache &&
                     (uintptr_t)operand->view.data % qs_element_bytes(operand->view.format) == 0;
    return is_usable && (operand->written || !qs_is_overwritten(from->call, &operand->view))
               ? operand
               : NULL;
}

static const struct qs_view *dense_view(const struct source *from, enum qs_mlp_setting which)
{
    const struct qs_call_operand *operand = operand_of(from, which);
    return operand && qs_dense_elements(&from->settings.values[which], from->call) ? &operand->view
                                                                                   : NULL;
}

/* The input is [tokens, columns]. A weight is [experts, rows, columns] or, cut into panels of
 * columns, [experts, panels, rows, columns]. */
static bool bind_codes(const struct qs_view *view, bool is_weight, struct qs_moe_matrix *matrix)
{
    if (!view || (is_weight ? view->rank != 3 && view->rank != 4 : view->rank != 2))
        return false;
    int64_t rows = view->shape[view->rank - 2], panel = view->shape[view->rank - 1];
    int64_t panel_columns = panel * qs_values_per_element(view);
    int64_t columns = panel_columns * (view->rank == 4 ? view->shape[1] : 1);
    *matrix =
        (struct qs_moe_matrix){.codes = view->data,
                               .rows = (uint32_t)rows,
                               .columns = (uint32_t)columns,
                               .panel_bytes = (uint32_t)(panel * qs_element_bytes(view->format)),
                               .block_columns = (uint32_t)columns,
                               .block_rows = 1,
                               .bits = (uint8_t)qs_formats[view->format].bits,
                               .format = (uint8_t)view->format,
                               .scale_layout = QS_LAYOUT_LINEAR};
    return rows <= MAX_EXTENT && columns <= MAX_EXTENT && matrix->bits <= 16 &&
           panel_columns % QS_MLP_TILE == 0 && (uintptr_t)view->data % sizeof(uint64_t) == 0;
}

/* Spare scales are normal behind an input's. Among a weight's they mean another layout. */
static bool bind_scales(const struct source *from, enum qs_mlp_setting which, int64_t experts,
                        struct qs_moe_matrix *matrix)
{
    if (!is_given(from, which))
        return matrix->bits > 4;
    bool is_input = which == QS_MLP_INPUT_SCALE;
    int layout =
        qs_whole_setting(&from->settings, is_input ? QS_MLP_INPUT_LAYOUT : QS_MLP_WEIGHT_LAYOUT,
                         QS_MLP_ROW, QS_MLP_LINEAR);
    const struct qs_call_operand *scale = operand_of(from, which);
    if (!scale || layout < 0 || qs_formats[scale->view.format].bits < 8)
        return false;
    enum qs_format format = scale->view.format;
    matrix->scales = scale->view.data;
    matrix->scale_format = (uint8_t)format;
    matrix->scale_layout = layout == QS_MLP_128X4        ? QS_LAYOUT_128X4
                           : layout == QS_MLP_TRANSPOSED ? QS_LAYOUT_TRANSPOSED
                                                         : QS_LAYOUT_LINEAR;
    matrix->block_rows = layout == QS_MLP_128X128 ? 128 : 1;
    if (layout != QS_MLP_ROW)
        matrix->block_columns = layout == QS_MLP_128X128 || format == QS_FP32 ? 128
                                : format == QS_E4M3                           ? 16
                                                                              : 32;
    uint64_t bytes = experts * qs_moe_scale_count(matrix) * qs_element_bytes(format);
    return is_input ? bytes <= scale->use.reach : bytes == scale->use.reach;
}

static bool bind_weight(const struct source *from, enum qs_mlp_setting which, int64_t experts,
                        struct qs_moe_matrix *matrix)
{
    const struct qs_view *codes = dense_view(from, which), *bias = dense_view(from, which + 2);
    if (!bind_codes(codes, true, matrix) || codes->shape[0] != experts ||
        !bind_scales(from, which + 1, experts, matrix))
        return false;
    if (!bias)
        return !is_given(from, which + 2);
    matrix->bias = bias->data;
    matrix->bias_format = (uint8_t)bias->format;
    return qs_formats[bias->format].bits >= 16 && qs_view_elements(bias) == experts * matrix->rows;
}

/* How many FP32 values a setting has. */
static int64_t count_floats(const struct source *from, enum qs_mlp_setting which)
{
    const struct qs_value *value = &from->settings.values[which];
    int64_t count = qs_dense_elements(value, from->call);
    return count && value->tensor.dtype == QS_FP32 ? count : 0;
}

static bool bind_expert_numbers(const struct source *from, struct qs_moe_args *moe)
{
    for (int which = 0; which < QS_EXPERT_NUMBERS; which++) {
        const struct qs_value *value = &from->settings.values[QS_MLP_INPUT_FACTOR + which];
        int64_t count = count_floats(from, QS_MLP_INPUT_FACTOR + which);
        moe->defaults[which] = which == QS_CLAMP_LIMIT ? INFINITY : (float)(which != QS_UP_BETA);
        if (value->type == QS_VALUE_NUMBER)
            moe->defaults[which] = (float)value->number;
        else if (count == 1 || count >= moe->routing.stack)
            moe->numbers[which] = value->tensor.data;
        else if (value->type != QS_VALUE_NONE)
            return false;
        moe->per_expert |= (count > 1) << which;
    }
    return true;
}

/* All but the weights and the activation, which a recording can do without. */
static bool bind_ends(const struct source *from, struct qs_fused_moe *to)
{
    struct qs_moe_args *moe = &to->args;
    const struct qs_view *output = dense_view(from, QS_MLP_OUTPUT);
    const struct qs_call_operand *weight = operand_of(from, QS_MLP_GATE_UP);
    if (!bind_codes(dense_view(from, QS_MLP_INPUT), false, &moe->input) || !weight || !output ||
        output->rank != 2 || output->shape[0] != moe->input.rows || output->shape[1] > MAX_EXTENT ||
        qs_view_elements(output) > UINT32_MAX || qs_formats[output->format].bits < 16)
        return false;
    if (is_given(from, QS_MLP_TOKEN_SCALE)) {
        if (count_floats(from, QS_MLP_TOKEN_SCALE) < moe->input.rows)
            return false;
        moe->token_scales = from->settings.values[QS_MLP_TOKEN_SCALE].tensor.data;
    }
    to->output = (int)(operand_of(from, QS_MLP_OUTPUT) - from->call->operands);
    to->has_bias = is_given(from, QS_MLP_GATE_UP_BIAS) || is_given(from, QS_MLP_DOWN_BIAS);
    int rounding =
        qs_whole_setting(&from->settings, QS_MLP_ROUNDS, QS_FORMAT_COUNT - 1, moe->input.format);
    moe->rounding = (uint8_t)rounding;
    moe->output = output->data;
    moe->output_columns = (uint32_t)output->shape[1];
    moe->output_format = (uint8_t)output->format;
    return rounding >= 0 && bind_scales(from, QS_MLP_INPUT_SCALE, 1, &moe->input) &&
           qs_bind_routing(&from->settings, from->call, moe->input.rows, weight->view.shape[0],
                           &moe->routing) &&
           bind_expert_numbers(from, moe);
}

static bool bind_experts(const struct source *from, struct qs_moe_args *moe)
{
    static const bool is_gated[] = {
#define QS_MOE_ACTIVATION(id, name, gated) gated,
#include "device/protocol/moe_activations.def"
    };
    const struct qs_mlp_settings *settings = &from->settings;
    int activation = qs_whole_setting(settings, QS_MLP_ACTIVATION, QS_MOE_ACTIVATION_COUNT - 1, -1);
    int order = qs_whole_setting(settings, QS_MLP_ORDER, QS_UP_GATE_INTERLEAVED, -1);
    int shuffle = qs_whole_setting(settings, QS_MLP_SHUFFLE, 32, 0);
    if (activation < 0 || activation == QS_MOE_UNKNOWN || order < 0 || shuffle % 16 ||
        !qs_range_of(moe->rounding).largest || moe->rounding == QS_E8M0 ||
        !bind_weight(from, QS_MLP_GATE_UP, moe->routing.stack, &moe->gate_up) ||
        !bind_weight(from, QS_MLP_DOWN, moe->routing.stack, &moe->down))
        return false;
    moe->activation = (uint8_t)activation;
    moe->order = is_gated[activation] ? (uint8_t)order : QS_NO_GATE;
    moe->shuffle = (uint8_t)shuffle;
    if (activation == QS_MOE_SITU && !is_given(from, QS_MLP_BETA))
        moe->defaults[QS_UP_BETA] = 1;
    moe->is_static = qs_whole_setting(settings, QS_MLP_STATIC, 1, 0);
    moe->is_folded = qs_whole_setting(settings, QS_MLP_FOLDED, 1, 0);
    return moe->gate_up.columns == moe->input.columns && moe->output_columns <= moe->down.rows &&
           moe->gate_up.rows == moe->down.columns << is_gated[activation] &&
           (!shuffle || (moe->gate_up.rows % shuffle == 0 && moe->down.rows % shuffle == 0));
}

void qs_bind_mlp(const struct qs_binding *binding, struct qs_call *call)
{
    struct source from;
    from.binding = binding;
    from.call = call;
    if (!qs_gather_mlp_settings(binding, &from.settings))
        return;
    struct qs_fused_moe *moe = &call->traits.moe;
    *moe = (struct qs_fused_moe){.known = QS_OPAQUE_MLP};
    if (bind_ends(&from, moe))
        moe->known = bind_experts(&from, &moe->args) ? QS_WHOLE_MLP : QS_ENDS_OF_MLP;
}
