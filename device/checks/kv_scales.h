/* Holding the scales that a cache is read with to those that it was written with. The clean path
 * only compares a fingerprint of both with the last one that was found harmless. */
#pragma once

#include "device/checks/kv_scales/measures.h"
#include "device/checks/kv_scales/readers.h"

QS_INLINE uint32_t qs_mix32(uint32_t key, const void *word)
{
    uint32_t bits;
    memcpy(&bits, word, sizeof bits);
    key = (key ^ bits) * 0x9E3779B1U;
    return key ^ key >> 15;
}

QS_INLINE uint32_t qs_mix_factor(uint32_t key, const struct qs_factor *factor)
{
    float terms[QS_FACTOR_TENSORS][QS_HEADS_COMPARED];
    QS_UNROLL
    for (int i = 0; i < QS_FACTOR_TENSORS; i++) {
        const float *tensor = factor->tensors[i];
        terms[i][0] = tensor ? tensor[0] : factor->constant;
        terms[i][1] = tensor ? tensor[factor->last_head[i]] : factor->constant;
    }
    QS_UNROLL
    for (int i = 0; i < QS_FACTOR_TENSORS; i++)
        key = qs_mix32(qs_mix32(key, &terms[i][0]), &terms[i][1]);
    float constant = factor->constant;
    return qs_mix32(key, &constant);
}

/* Never 0, which is what a new site remembers. Arming and each command change it, so that the
 * scales are measured again. */
QS_INLINE uint32_t qs_kv_fingerprint(const struct qs_job *job)
{
    const struct qs_kv_factors *kv = &job->header.kv;
    struct qs_memory *memory = job->header.memory;
    uint32_t arming = 2 * qs_commands(job) + QS_SHARED(memory->has_served);
    uint32_t key = kv->writes ? 1 : qs_mix32(job->header.writer, &memory->kv_epoch);
    key = qs_mix32(key, &arming);
    QS_UNROLL
    for (int side = 0; side < QS_SIDE_COUNT; side++)
        key = qs_mix_factor(key, &kv->sides[side]);
    return qs_mix_factor(key, &kv->query) | 1;
}

QS_INLINE bool qs_kv_scales_are_new(const struct qs_job *job)
{
    return job->header.kv.checked && qs_kv_fingerprint(job) != qs_site(job)->kv_fingerprint;
}

QS_INLINE enum qs_severity qs_kv_severity(enum qs_kv_status status)
{
#define QS_KV_STATUS(id, name, severity)                                                           \
    if (status == QS_KV_##id)                                                                      \
        return severity;
#include "device/protocol/kv_statuses.def"
    return QS_NOTE;
}

/* As in qs_kv_result. A record's `detail` is the enum qs_kv_status. */
struct qs_kv_scales_payload {
    double written, used;
    uint32_t writer, reader;
    bool is_folded;
};

/* Returns whether it is an error. */
QS_COLD bool qs_publish_kv(const struct qs_job *job, struct qs_kv_result result)
{
    const struct qs_job_header *header = &job->header;
    struct qs_record record;
    qs_begin_record(job, 0, 0, &record);
    record.severity = qs_kv_severity(result.status);
    bool is_default = result.status == QS_KV_DEFAULT || result.status == QS_KV_RESET ||
                      result.status == QS_KV_UNCALIBRATED;
    enum qs_side side = result.status == QS_KV_QUERY ? QS_Q_SIDE : result.side;
    const char *name = header->kv.sides[result.side].name;
    struct qs_element_location element = {
        {name, qs_role_of_side(side), QS_FP32}, {{1}, 1, QS_NO_AXIS}, 0, QS_IN_LIVE};
    record.element = element;
    record.check = QS_CHECK_KV_SCALES;
    record.kind = is_default ? QS_FOUND_KV_SCALE_DEFAULT : QS_FOUND_KV_SCALE_MISMATCH;
    record.detail = (uint8_t)result.status;
    record.count = 1;
    record.slot = -1;
    record.is_constant = false;
    QS_PAYLOAD(kv_scales, &record)->written = result.written;
    QS_PAYLOAD(kv_scales, &record)->used = result.used;
    QS_PAYLOAD(kv_scales, &record)->is_folded =
        header->kv.sides[result.side].kind == QS_WITH_SOFTMAX;
    QS_PAYLOAD(kv_scales, &record)->writer = result.writer;
    QS_PAYLOAD(kv_scales, &record)->reader = result.reader;
    return qs_publish(job, &record);
}

/* The gravest result over the sides and heads. For a read, against the scales of `writer`. */
QS_COLD void qs_compare_kv_scales(const struct qs_job *job, uint32_t writer,
                                  struct qs_kv_result *worst)
{
    memset(worst, 0, sizeof *worst);
    for (int i = 0; i < QS_SIDE_COUNT * QS_HEADS_COMPARED; i++) {
        enum qs_side side = (enum qs_side)(i / QS_HEADS_COMPARED);
        int head = i % QS_HEADS_COMPARED;
        struct qs_kv_result result = job->header.kv.writes
                                         ? qs_compare_kv_write(job, side, head)
                                         : qs_compare_kv_read(job, writer, side, head);
        /* Non-finite scales are the scan's to report. */
        bool is_finite = result.used - result.used == 0 && result.written - result.written == 0;
        if (is_finite && result.status > worst->status)
            *worst = result;
    }
}

/* Where the page table does not show whose entries are read, any writer of the buffer will do.
 * Returns false if the entries may be none of theirs. */
QS_INLINE bool qs_compare_kv_writers(const struct qs_job *job, struct qs_kv_result *best)
{
    const struct qs_job_header *header = &job->header;
    uint32_t found = header->scratch->kv_writer, writers = 0;
    qs_compare_kv_scales(job, found ? found : header->writer, best);
    for (uint32_t writer = found ? QS_NO_SITE : header->any_writer; writer;
         writer = header->memory->sites[writer].earlier_writer, writers++) {
        struct qs_kv_result other;
        qs_compare_kv_scales(job, writer, &other);
        if (other.status < best->status)
            *best = other;
    }
    return found ||
           !(header->scratch->cache_is_replaced || (writers == 1 && qs_reads_cache(&header->rows)));
}

/* Returns whether there is an error. */
QS_COLD bool qs_report_kv_scales(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_memory *memory = header->memory;
    /* A dummy run writes nothing, and may be given any scale. */
    if (!qs_kv_scales_are_new(job) || qs_is_dummy_run(job))
        return false;
    struct qs_kv_result result;
    bool knows_writer = true;
    qs_count_completed(job, QS_CHECK_KV_SCALES);
    if (header->kv.writes) {
        qs_compare_kv_scales(job, QS_NO_SITE, &result);
        memory->kv_epoch++;
    } else {
        knows_writer = qs_compare_kv_writers(job, &result);
        qs_compare_kv_readers(job, &result);
    }
    bool is_measured = qs_measure_kv_scales(job);

    /* A bad read is compared again on every run, for the count of repeats. */
    if (is_measured && (header->kv.writes || qs_kv_severity(result.status) == QS_NOTE))
        qs_site(job)->kv_fingerprint = qs_kv_fingerprint(job);
    if (!knows_writer && qs_kv_severity(result.status) == QS_ERROR) {
        result.status = QS_KV_UNVERIFIED;
        result.written = 0;
        result.reader = QS_NO_SITE;
    }
    return result.status != QS_KV_AGREES && qs_publish_kv(job, result);
}

/* The quantizer's own tensor may be freed before attention runs, so its value is kept. */
QS_INLINE void qs_keep_query_scale(const struct qs_job *job)
{
    QS_ROLLED
    for (int head = 0; head < QS_HEADS_COMPARED; head++)
        job->header.pass->query_scales[head] =
            qs_factor_value(&job->header.kv.sides[QS_Q_SIDE], head);
}
