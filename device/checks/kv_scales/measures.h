/* Logging the scales that a cache is written and read with while serving, for comparing with a
 * checkpoint. */
#pragma once

#include "device/checks/kv_scales/compare.h"
#include "device/common/stats.h"

/* An engine that casts its queries with no scale gives attention none. A folded one is shown by the
 * queries' quantizer. */
QS_INLINE float qs_given_query_scale(const struct qs_kv_factors *kv, int head)
{
    bool is_folded = kv->sides[QS_K_SIDE].kind == QS_WITH_SOFTMAX;
    const struct qs_factor *factor = is_folded ? &kv->query : &kv->sides[QS_Q_SIDE];
    bool is_given = factor->tensors[0] || factor->constant != 1;
    return is_given && !kv->writes ? qs_applied_scale(factor, head) : 0;
}

/* 0 if there is none. A write to a 16-bit cache only shows that no scale is needed. */
QS_INLINE float qs_measured_scale(const struct qs_kv_factors *kv, enum qs_side side, int head)
{
    if (kv->writes && kv->is_unscaled)
        return side == QS_K_SIDE ? 1.0F : 0.0F;
    return side == QS_Q_SIDE ? qs_given_query_scale(kv, head) : qs_cache_scale(kv, side, head);
}

/* Returns false if the mailbox had no room. */
QS_COLD bool qs_measure_kv_scales(const struct qs_job *job)
{
    const struct qs_kv_factors *kv = &job->header.kv;
    bool is_done = true;
    QS_ROLLED
    for (int i = 0, sides = qs_is_armed(job) ? QS_SIDE_COUNT : 0; i < sides; i++) {
        enum qs_side side = (enum qs_side)i;
        float first = qs_measured_scale(kv, side, 0), last = qs_measured_scale(kv, side, 1);
        if (!first || !qs_is_finite(first + last))
            continue;
        struct qs_label label = {kv->sides[side].name, qs_role_of_side(side), QS_FP32};
        struct qs_record record;
        qs_begin_measure(job, label, true, first < last ? first : last, first < last ? last : first,
                         &record);
        struct qs_measure_payload *payload = QS_PAYLOAD(measure, &record);
        record.is_cache = true;
        payload->cache_format = kv->cache_format;
        payload->writer = kv->writes ? job->header.site : job->header.writer;
        payload->folded_head = kv->sides[side].kind == QS_WITH_SOFTMAX ? kv->head_size : 0;
        payload->hides_query_scale = kv->hides_query_scale;
        is_done &= qs_follow_scale(job, side, &record);
    }
    return is_done;
}
