/* Comparing one side's scale, at one head, with the scale that the cache was written with. */
#pragma once

#include "device/common/publish.h"
#include "device/format/thresholds.h"

/* A scale of 0 is one that could not be seen. */
struct qs_kv_result {
    enum qs_kv_status status;
    enum qs_side side;
    float written, used;
    uint32_t writer;
    uint32_t reader; /* if `written` is only what this site read with */
};

QS_INLINE uint8_t qs_role_of_side(enum qs_side side)
{
    return (uint8_t)(side == QS_K_SIDE ? QS_K_SCALE : side == QS_V_SIDE ? QS_V_SCALE : QS_Q_SCALE);
}

QS_INLINE float qs_query_scale(const struct qs_kv_factors *kv, int head)
{
    return kv->query.kind ? qs_factor_value(&kv->query, head) : 1;
}

/* As the kernel is given it, or 0. */
QS_INLINE float qs_applied_scale(const struct qs_factor *factor, int head)
{
    float scale = factor->kind ? qs_factor_value(factor, head) : 0;
    return factor->kind == QS_EXPLICIT_UNLESS_1 && qs_is_default(scale) ? 0 : scale;
}

/* The same, without the queries' scale where that is folded in and known. */
QS_INLINE float qs_cache_scale(const struct qs_kv_factors *kv, enum qs_side side, int head)
{
    float scale = qs_applied_scale(&kv->sides[side], head);
    return kv->sides[side].kind == QS_WITH_SOFTMAX ? scale / qs_query_scale(kv, head) : scale;
}

/* Whether any model has this softmax scale, given as a multiple of the usual one. They run from
 * muP's 1 / head size, or Granite's 1 / 128, to Gemma's 1. MLA takes its own from heads that are
 * narrower than the cache's entries, and YaRN up to doubles that. An unseen scale of the queries
 * can only make it smaller. */
QS_INLINE bool qs_may_be_softmax(const struct qs_kv_factors *kv, float multiple)
{
    float head = kv->head_size, square = multiple * multiple / head;
    bool is_mla = head > 256 && head != 512;
    float widest = head > 128 ? head : 128;
    float least_square = 0.8F / (is_mla ? head : widest * widest);
    return (square >= least_square || kv->hides_query_scale) &&
           (square <= (is_mla ? 1.0F / 16 : 2.25F) || qs_scales_agree(square, 1));
}

QS_INLINE enum qs_kv_status qs_compare_explicit(float written, float used)
{
    if (qs_scales_agree(written, used))
        return qs_is_default(written) ? QS_KV_UNCALIBRATED : QS_KV_AGREES;
    return qs_is_default(written) || qs_is_default(used) ? QS_KV_DEFAULT : QS_KV_MISMATCH;
}

/* The model's softmax scale is not known. What tells is a product of exactly 1, or of exactly the
 * queries' scale, or one that leaves a softmax scale which no model has. */
QS_INLINE enum qs_kv_status qs_compare_folded(const struct qs_kv_factors *kv, float written,
                                              float query, float used)
{
    if (qs_is_default(used) && !qs_scales_agree(written * query, 1))
        return qs_is_default(written) ? QS_KV_QUERY : QS_KV_DEFAULT;
    if (qs_scales_agree(written * query, used))
        return qs_is_default(written) ? QS_KV_UNCALIBRATED : QS_KV_AGREES;
    if (qs_is_default(used / query))
        return QS_KV_DEFAULT;
    if (qs_may_be_softmax(kv, used / (written * query)))
        return QS_KV_UNVERIFIED;
    if (qs_may_be_softmax(kv, used / written))
        return QS_KV_QUERY;
    return qs_is_default(written) || qs_may_be_softmax(kv, used / query) ? QS_KV_DEFAULT
                                                                         : QS_KV_MISMATCH;
}

QS_INLINE struct qs_kv_result qs_compare_kv_read(const struct qs_job *job, uint32_t writer,
                                                 enum qs_side side, int head)
{
    const struct qs_kv_factors *kv = &job->header.kv;
    const struct qs_factor *factor = &kv->sides[side];
    bool is_folded = factor->kind == QS_WITH_SOFTMAX;
    float query = qs_query_scale(kv, head), used = qs_applied_scale(factor, head);
    struct qs_kv_result result = {QS_KV_AGREES, side, query, used, writer, QS_NO_SITE};
    if (side == QS_Q_SIDE) {
        if (used && kv->query.kind && !qs_scales_agree(query, used))
            result.status = QS_KV_QUERY;
        return result;
    }
    if (kv->is_unscaled) {
        result.written = 1;
        if (used && !(is_folded ? qs_may_be_softmax(kv, used / query) : qs_is_default(used)))
            result.status = QS_KV_UNSCALED;
        return result;
    }

    result.written = job->header.memory->sites[writer].kv_scales[side][head];
    if (!result.written || !used)
        result.status = qs_is_default(result.written) ? QS_KV_AGREES : QS_KV_UNVERIFIED;
    else if (is_folded)
        result.status = qs_compare_folded(kv, result.written, query, used);
    else
        result.status = qs_compare_explicit(result.written, used);
    if (result.status == QS_KV_DEFAULT && is_folded && !qs_is_default(result.written))
        result.used = 1;
    if (result.status == QS_KV_QUERY)
        result.written = query;
    return result;
}

QS_INLINE enum qs_kv_status qs_compare_with_last(const struct qs_job *job, float last, float used)
{
    if (!last || !used || qs_scales_agree(last, used) || !qs_is_armed(job))
        return QS_KV_AGREES;
    return qs_is_default(used) ? QS_KV_RESET : QS_KV_CHANGED;
}

/* Also remembers the scale. */
QS_INLINE struct qs_kv_result qs_compare_kv_write(const struct qs_job *job, enum qs_side side,
                                                  int head)
{
    struct qs_kv_result result = {QS_KV_AGREES, side, 0, 0, QS_NO_SITE, QS_NO_SITE};
    if (side == QS_Q_SIDE)
        return result;
    const struct qs_factor *factor = &job->header.kv.sides[side];
    float *remembered = &qs_site(job)->kv_scales[side][head];
    result.written = *remembered;
    *remembered = result.used = factor->kind ? qs_factor_value(factor, head) : 0;
    result.status = qs_compare_with_last(job, result.written, result.used);
    return result;
}
