/* Turns the settings of `routes` lines into a fused MoE's routing. */
#include "shim/rules/mlp.h"

enum {
    NORMALIZES = 1,
    MAY_NORMALIZE = 2,
    BIAS = 4,
    SCALE = 8,
    GROUPS = 16,
    RANKS_LOGITS = 32,
    REFUSED = 64
};

static const struct {
    enum qs_score score;
    int uses;
} methods[] = {
#define QS_ROUTING_METHOD(name, score, uses) {QS_##score##_SCORE, uses},
#include "shim/rules/routing_methods.def"
};

static bool is_wide_float(const struct qs_tensor *tensor)
{
    return qs_has_format(tensor) && qs_formats[tensor->dtype].bits >= 16;
}

/* The length of a matrix's rows if it has one for each token, else 0. */
static int64_t width_of(const struct qs_value *value, const struct qs_call *call, int64_t tokens)
{
    return qs_dense_elements(value, call) && value->tensor.rank == 2 &&
                   value->tensor.shape[0] >= tokens
               ? value->tensor.shape[1]
               : 0;
}

static bool bind_numbers(const struct qs_value *value, const struct qs_call *call, int64_t count,
                         struct qs_routing *routing)
{
    if (value->type == QS_VALUE_NONE)
        return true;
    if (qs_dense_elements(value, call) < count || !is_wide_float(&value->tensor))
        return false;
    routing->numbers = value->tensor.data;
    routing->number_format = (uint8_t)value->tensor.dtype;
    return true;
}

static bool bind_ids(const struct qs_mlp_settings *settings, const struct qs_call *call,
                     int64_t tokens, struct qs_routing *routing)
{
    bool is_packed = routing->source == QS_FROM_PACKED_IDS;
    const struct qs_value *ids = &settings->values[is_packed ? QS_MLP_PACKED : QS_MLP_IDS];
    int64_t top_k = width_of(ids, call, tokens);
    if (!top_k || top_k > QS_MAX_TOP_K || ids->tensor.dtype != QS_INT32)
        return false;
    routing->choices = ids->tensor.data;
    routing->top_k = (uint8_t)top_k;
    return is_packed ||
           bind_numbers(&settings->values[QS_MLP_WEIGHTS], call, tokens * top_k, routing);
}

static bool bind_groups(const struct qs_mlp_settings *settings, struct qs_routing *routing)
{
    int groups = qs_whole_setting(settings, QS_MLP_GROUPS, QS_MAX_EXPERT_GROUPS, 0);
    int top_groups = qs_whole_setting(settings, QS_MLP_TOP_GROUPS, groups, 0);
    if (groups <= 1)
        return groups >= 0;
    routing->groups = (uint8_t)groups;
    routing->top_groups = (uint8_t)top_groups;
    return top_groups > 0 && routing->experts % groups == 0 && routing->experts > groups;
}

static bool bind_logits(const struct qs_mlp_settings *settings, const struct qs_call *call,
                        int64_t tokens, struct qs_routing *routing)
{
    const struct qs_value *logits = &settings->values[QS_MLP_LOGITS];
    const struct qs_value *scale = &settings->values[QS_MLP_SCALE];
    int64_t experts = width_of(logits, call, tokens);
    int method =
        qs_whole_setting(settings, QS_MLP_METHOD, sizeof methods / sizeof *methods - 1, -1);
    int top_k = qs_whole_setting(settings, QS_MLP_TOP_K, QS_MAX_TOP_K, -1);
    int shared = qs_whole_setting(settings, QS_MLP_SHARED, QS_MAX_TOP_K - top_k, 0);
    if (!experts || experts > INT16_MAX || !is_wide_float(&logits->tensor) || method < 0 ||
        top_k < 1 || shared < 0)
        return false;
    int uses = methods[method].uses;
    routing->choices = logits->tensor.data;
    routing->logit_format = (uint8_t)logits->tensor.dtype;
    routing->experts = (uint16_t)experts;
    routing->top_k = (uint8_t)top_k;
    routing->shared = (uint8_t)shared;
    routing->score = (uint8_t)methods[method].score;
    routing->ranks_logits = uses & RANKS_LOGITS;
    routing->normalizes = uses & NORMALIZES || (uses & MAY_NORMALIZE &&
                                                qs_whole_setting(settings, QS_MLP_NORMALIZE, 1, 1));
    if (uses & SCALE && scale->type == QS_VALUE_NUMBER)
        routing->scale = (float)scale->number;
    return !(uses & REFUSED) && (scale->type == QS_VALUE_NUMBER || scale->type == QS_VALUE_NONE) &&
           (!(uses & GROUPS) || bind_groups(settings, routing)) &&
           (!(uses & BIAS) || bind_numbers(&settings->values[QS_MLP_BIAS], call, experts, routing));
}

bool qs_bind_routing(const struct qs_mlp_settings *settings, const struct qs_call *call,
                     int64_t tokens, int64_t stack, struct qs_routing *routing)
{
    int first = qs_whole_setting(settings, QS_MLP_FIRST_EXPERT, INT16_MAX, 0);
    int rank = qs_whole_setting(settings, QS_MLP_RANK, INT16_MAX, 0);
    if (stack > INT16_MAX || first < 0 || rank < 0)
        return false;
    *routing =
        (struct qs_routing){.scale = 1,
                            .first_expert = (uint32_t)(first + rank * stack),
                            .stack = (uint16_t)stack,
                            .weighs_input = qs_whole_setting(settings, QS_MLP_ON_INPUT, 1, 0)};
    routing->source = settings->values[QS_MLP_IDS].type != QS_VALUE_NONE      ? QS_FROM_IDS
                      : settings->values[QS_MLP_PACKED].type != QS_VALUE_NONE ? QS_FROM_PACKED_IDS
                                                                              : QS_FROM_LOGITS;
    return routing->source == QS_FROM_LOGITS ? bind_logits(settings, call, tokens, routing)
                                             : bind_ids(settings, call, tokens, routing);
}
