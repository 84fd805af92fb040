/* The experts that a fused MoE gives a token, and their weights. One thread runs all of this. */
#pragma once

#include "device/common/moe_access.h"

/* Kernels take their sigmoid from an approximate tanh, so they may order closer scores either way,
 * and lose the ratios of scores that add up to less than the second. */
#define QS_NEAR_TIE 0x1p-10F
#define QS_LEAST_SUM_OF_SCORES 0x1p-5F

#define QS_LOWEST_RANK (-0x1p100F)

QS_INLINE uint32_t qs_route_length(const struct qs_routing *routing)
{
    return (uint32_t)routing->top_k + routing->shared;
}

QS_INLINE float qs_sigmoid(float value)
{
    return 1 / (1 + qs_exponential(-value));
}

QS_INLINE float qs_logit(const struct qs_routing *routing, uint32_t token, uint32_t expert)
{
    return qs_float_at(routing->choices, routing->logit_format,
                       (uint64_t)token * routing->experts + expert);
}

/* What the experts are ranked by. TRT-LLM's kernel for groups rounds the bias to BF16. */
QS_INLINE float qs_expert_rank(const struct qs_routing *routing, uint32_t token, uint32_t expert)
{
    float logit = qs_logit(routing, token, expert);
    uint32_t bias = qs_bits_of_float(
        routing->numbers ? qs_float_at(routing->numbers, routing->number_format, expert) : 0);
    if (routing->groups)
        bias = (bias + 0x7FFF + (bias >> 16 & 1)) & 0xFFFF0000U;
    bool ranks_scores = routing->score == QS_SIGMOID_SCORE && !routing->ranks_logits;
    return (ranks_scores ? qs_sigmoid(logit) : logit) + qs_float_of_bits(bias);
}

/* The best so far of some experts or groups, from the best down. */
struct qs_ranking {
    int32_t *numbers;
    float *ranks;
    uint32_t count, room;
    float runner_up; /* the best that has found no room; infinite after a rank that is NaN */
};

QS_INLINE void qs_rank(struct qs_ranking *best, uint32_t number, float rank)
{
    if (!(rank > best->runner_up)) {
        best->runner_up =
            rank <= best->runner_up ? best->runner_up : qs_float_of_bits(QS_FLOAT_INF);
        return;
    }
    uint32_t at = best->count;
    if (at < best->room) {
        best->count++;
    } else if (rank > best->ranks[--at]) {
        best->runner_up = best->ranks[at];
    } else {
        best->runner_up = rank;
        return;
    }
    QS_ROLLED
    for (; at && best->ranks[at - 1] < rank; at--) {
        best->ranks[at] = best->ranks[at - 1];
        best->numbers[at] = best->numbers[at - 1];
    }
    best->ranks[at] = rank;
    best->numbers[at] = (int32_t)number;
}

QS_INLINE bool qs_is_decided(const struct qs_ranking *best, float margin)
{
    return best->count == best->room && qs_is_finite(best->ranks[0]) &&
           best->ranks[best->room - 1] - best->runner_up > margin;
}

/* A bit for each group that is among the best by the sum of its two best experts, or 0 after a near
 * tie. It uses the arrays of `best`. */
QS_INLINE uint32_t qs_best_groups(const struct qs_routing *routing, uint32_t token,
                                  struct qs_ranking best)
{
    uint32_t size = routing->experts / routing->groups, chosen = 0;
    best.room = routing->top_groups;
    QS_ROLLED
    for (uint32_t group = 0; group < routing->groups; group++) {
        float first = QS_LOWEST_RANK, second = first;
        QS_ROLLED
        for (uint32_t i = 0; i < size; i++) {
            float rank = qs_expert_rank(routing, token, group * size + i);
            if (!qs_is_finite(rank))
                return 0;
            second = rank > first ? first : rank > second ? rank : second;
            first = rank > first ? rank : first;
        }
        qs_rank(&best, group, first + second);
    }
    QS_ROLLED
    for (uint32_t i = 0; i < best.count; i++)
        chosen |= 1U << best.numbers[i];
    return qs_is_decided(&best, 2 * QS_NEAR_TIE) ? chosen : 0;
}

QS_INLINE bool qs_choose_experts(const struct qs_routing *routing, uint32_t token,
                                 struct qs_ranking best)
{
    uint32_t groups = routing->groups ? qs_best_groups(routing, token, best) : 1;
    uint32_t size = routing->experts / (routing->groups ? routing->groups : 1);
    QS_ROLLED
    for (uint32_t first = 0; groups; groups >>= 1, first += size) {
        QS_ROLLED
        for (uint32_t expert = first; groups & 1 && expert < first + size; expert++)
            qs_rank(&best, expert, qs_expert_rank(routing, token, expert));
    }
    return qs_is_decided(&best, QS_NEAR_TIE);
}

QS_INLINE bool qs_route_by_logits(const struct qs_routing *routing, uint32_t token,
                                  int32_t *experts, float *weights)
{
    struct qs_ranking best = {experts, weights, 0, routing->top_k, QS_LOWEST_RANK};
    if (!qs_choose_experts(routing, token, best))
        return false;
    float top = qs_logit(routing, token, (uint32_t)experts[0]), sum = 0;
    QS_ROLLED
    for (uint32_t slot = 0; slot < routing->top_k; slot++) {
        float logit = qs_logit(routing, token, (uint32_t)experts[slot]);
        weights[slot] = routing->score == QS_SIGMOID_SCORE   ? qs_sigmoid(logit)
                        : routing->score == QS_SOFTMAX_SCORE ? qs_exponential(logit - top)
                                                             : logit;
        sum += weights[slot];
    }
    bool is_over_all = routing->score == QS_SOFTMAX_SCORE && !routing->normalizes;
    float divisor = routing->normalizes ? sum : is_over_all ? 0 : 1;
    QS_ROLLED
    for (uint32_t expert = 0; is_over_all && expert < routing->experts; expert++)
        divisor += qs_exponential(qs_logit(routing, token, expert) - top);
    QS_ROLLED
    for (uint32_t slot = 0; slot < qs_route_length(routing); slot++) {
        bool is_shared = slot >= routing->top_k;
        experts[slot] =
            is_shared ? (int32_t)(routing->experts + slot - routing->top_k) : experts[slot];
        weights[slot] = is_shared ? 1 : weights[slot] * routing->scale / divisor;
    }
    return routing->score != QS_SIGMOID_SCORE || sum >= QS_LEAST_SUM_OF_SCORES;
}

/* Kernels differ on an expert that a token names twice. */
QS_INLINE bool qs_route_as_given(const struct qs_routing *routing, uint32_t token, int32_t *experts,
                                 float *weights)
{
    bool is_packed = routing->source == QS_FROM_PACKED_IDS;
    QS_ROLLED
    for (uint32_t slot = 0; slot < routing->top_k; slot++) {
        uint64_t at = (uint64_t)token * routing->top_k + slot;
        int32_t id = ((const int32_t *)routing->choices)[at];
        experts[slot] = is_packed ? id >> 16 : id;
        weights[slot] = is_packed ? qs_decode(QS_BF16, (uint16_t)id)
                        : routing->numbers
                            ? qs_float_at(routing->numbers, routing->number_format, at)
                            : 1;
        bool is_local = (uint32_t)experts[slot] - routing->first_expert < routing->stack;
        QS_ROLLED
        for (uint32_t earlier = 0; is_local && earlier < slot; earlier++)
            if (experts[earlier] == experts[slot])
                return false;
    }
    return true;
}

/* Both arrays have room for QS_MAX_TOP_K. An expert is given by its place in the op's own stack, or
 * as -1. Returns how many are the op's own, and 0 if the kernel may rightly have chosen others, as
 * after a near tie. */
QS_COLD uint32_t qs_route_token(const struct qs_routing *routing, uint32_t token, int32_t *experts,
                                float *weights)
{
    if (!(routing->source == QS_FROM_LOGITS ? qs_route_by_logits(routing, token, experts, weights)
                                            : qs_route_as_given(routing, token, experts, weights)))
        return 0;
    uint32_t count = 0;
    QS_ROLLED
    for (uint32_t slot = 0; slot < qs_route_length(routing); slot++) {
        uint32_t local = (uint32_t)experts[slot] - routing->first_expert;
        experts[slot] = local < routing->stack ? (int32_t)local : -1;
        weights[slot] = local < routing->stack ? weights[slot] : 0;
        count += local < routing->stack;
        if (!qs_is_finite(weights[slot]))
            return 0;
    }
    return count;
}

/* `local` counts those of a token's experts that are the op's own. */
QS_INLINE uint32_t qs_slot_of_local(const int32_t *experts, uint32_t local)
{
    uint32_t slot = 0;
    QS_ROLLED
    while (experts[slot] < 0 || local--)
        slot++;
    return slot;
}
