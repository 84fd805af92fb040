/* A writer that only copies codes has no scale to show. Its cache's readers are then held to their
 * own past, and to each other. */
#pragma once

#include "device/checks/kv_scales/compare.h"

/* Two readers' scales of K can be compared only if this is the same for both. */
QS_INLINE uint16_t qs_folding_of(const struct qs_kv_factors *kv)
{
    return kv->sides[QS_K_SIDE].kind == QS_WITH_SOFTMAX
               ? (uint16_t)(2 * kv->head_size + kv->hides_query_scale)
               : 0;
}

QS_INLINE float qs_last_read_with(const struct qs_job *job, uint32_t reader, enum qs_side side,
                                  int head)
{
    const struct qs_site_memory *site = &job->header.memory->sites[reader];
    bool is_alike = side != QS_K_SIDE || site->kv_folding == qs_folding_of(&job->header.kv);
    return reader != QS_NO_SITE && is_alike ? site->kv_scales[side][head] : 0;
}

/* A new reader with another scale may just be the first to run after a reload. It is at fault at
 * once only if it has 1.0, and otherwise when the earlier reader comes back with its old scale. */
QS_INLINE struct qs_kv_result qs_compare_with_readers(const struct qs_job *job, enum qs_side side,
                                                      int head)
{
    const struct qs_job_header *header = &job->header;
    uint32_t other = header->memory->sites[header->writer].last_reader;
    float used = qs_cache_scale(&header->kv, side, head);
    float last = qs_last_read_with(job, header->site, side, head);
    float theirs = qs_last_read_with(job, other, side, head);
    struct qs_kv_result result = {
        qs_compare_with_last(job, last, used), side, last, used, header->writer, header->site};
    if (result.status == QS_KV_AGREES && used && theirs && !qs_scales_agree(theirs, used) &&
        (last || qs_is_default(used))) {
        result.status = qs_compare_explicit(theirs, used);
        result.written = theirs;
        result.reader = other;
    }
    return result;
}

/* Replaces `worst` with anything graver, and remembers the scales. */
QS_COLD void qs_compare_kv_readers(const struct qs_job *job, struct qs_kv_result *worst)
{
    const struct qs_job_header *header = &job->header;
    struct qs_site_memory *writer = &header->memory->sites[header->writer];
    bool may_have_other_writer =
        header->any_writer && header->memory->sites[header->any_writer].earlier_writer;
    if (!header->writer || may_have_other_writer || header->kv.is_unscaled || !qs_is_armed(job))
        return;
    bool is_new = false;
    QS_ROLLED
    for (int i = 0; i < QS_Q_SIDE * QS_HEADS_COMPARED; i++) {
        enum qs_side side = (enum qs_side)(i / QS_HEADS_COMPARED);
        int head = i % QS_HEADS_COMPARED;
        struct qs_kv_result result = qs_compare_with_readers(job, side, head);
        if (writer->kv_scales[side][head] || !result.used || !qs_is_finite(result.used))
            continue;
        if (result.status > worst->status)
            *worst = result;
        is_new |= !qs_scales_agree(qs_site(job)->kv_scales[side][head], result.used);
        qs_site(job)->kv_scales[side][head] = result.used;
    }
    qs_site(job)->kv_folding = qs_folding_of(&header->kv);
    if (is_new) {
        writer->last_reader = header->site;
        header->memory->kv_epoch++;
    }
}
