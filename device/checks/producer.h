/* Holds a GEMM to the quantizer that made its codes. The quantizer's check saves a sample of its
 * codes and scales, and the GEMM must decode the same codes with the same scales. */
#pragma once

#include "device/common/layouts.h"
#include "device/common/scale_access.h"

struct qs_producer_args {
    uint32_t producer;    /* at a GEMM: the quantizer's site. At the quantizer: QS_NO_SITE */
    uint32_t scale_reach; /* bytes that may be read from the GEMM's scales */
    uint32_t subject;     /* the slot of the quantizer, or of the GEMM's scaled tensor */
};

struct qs_producer_tally {
    bool scales_differ;
};

/* A record's `detail` is the enum qs_scale_layout that would have fitted. */
struct qs_producer_payload {
    struct qs_difference difference;
    double site;
};

QS_INLINE struct qs_producer_samples *qs_producer_samples_of(const struct qs_job *job,
                                                             uint32_t site)
{
    return &job->header.memory->producer_samples[site % QS_PRODUCER_SLOTS];
}

/* A block scale's global one is left out: a consumer gets that folded into the weight's. */
QS_INLINE struct qs_producer_sample qs_take_producer_sample(const struct qs_job *job,
                                                            uint32_t index, uint32_t number)
{
    const struct qs_quantizer *quantizer = qs_quantizer_at(job, index);
    uint64_t random = qs_mix(qs_mix(qs_this_run(job), 0), qs_mix(number, 1));
    struct qs_producer_sample sample = {(uint32_t)random % quantizer->rows,
                                        (uint32_t)(random >> 32) % quantizer->columns, 0, 0};
    struct qs_block block = {sample.row, sample.column / quantizer->block, 0, -1};
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    sample.code =
        qs_code_in_row(&quantizer->result, qs_grid_row(&quantizer->result, block), sample.column);
    float value = qs_decode((enum qs_format)quantizer->result.format, sample.code);
    float scale = quantizer->scales.base
                      ? qs_decode((enum qs_format)quantizer->scales.format,
                                  qs_block_scale_code(&quantizer->scales, block))
                      : (float)qs_global_factor(quantizer, qs_global_of(quantizer, 0));
    if (value != 0 && qs_is_finite(value * scale) && scale > 0 &&
        qs_classify_index(job, &classifier, qs_block_index(quantizer, block)) == QS_COUNTED)
        sample.scale = scale;
    return sample;
}

/* Run by one whole block. */
QS_COLD void qs_record_producer_samples(const struct qs_job *job, uint32_t index)
{
    struct qs_producer_samples *saved = qs_producer_samples_of(job, job->header.site);
    QS_FOR_THREADS (thread)
        if (thread < QS_PRODUCER_SAMPLES)
            saved->samples[thread] = qs_take_producer_sample(job, index, thread);
    if (qs_leads_block()) {
        saved->site = job->header.site;
        saved->run = qs_this_run(job);
    }
}

QS_INLINE bool qs_has_producer_samples(const struct qs_job *job, uint32_t producer)
{
    const struct qs_producer_samples *saved = qs_producer_samples_of(job, producer);
    return QS_SHARED(saved->site) == producer &&
           QS_SHARED(saved->run) == QS_SHARED(job->header.memory->sites[producer].runs);
}

enum qs_agreement { QS_AGREES, QS_OTHER_SCALE, QS_OTHER_CODES };

/* Gives the scale that the consumer has for the sample. */
QS_INLINE enum qs_agreement qs_compare_with_producer(const struct qs_scaled_tensor *scaled,
                                                     struct qs_producer_sample sample, float *scale)
{
    if (sample.row >= scaled->rows || sample.column >= scaled->columns ||
        sample.code !=
            qs_code_in_row(&scaled->data, qs_row_at(&scaled->data, sample.row), sample.column))
        return QS_OTHER_CODES;
    *scale = qs_scale_at(scaled, sample.row, sample.column);
    /* A scale that is not finite is the scan's to report. */
    return sample.scale == 0 || !qs_is_finite(*scale) || qs_is_same_scale(*scale, sample.scale)
               ? QS_AGREES
               : QS_OTHER_SCALE;
}

QS_INLINE bool qs_producer_precheck(const struct qs_job *job, uint32_t index, struct qs_share share)
{
    (void)share;
    /* Whether the quantizer has left samples is known only when the GEMM's turn has come. */
    return QS_ARGS(producer, job, index)->producer || job->header.is_deep;
}

QS_COLD bool qs_producer_run(const struct qs_job *job, uint32_t index, struct qs_share share,
                             struct qs_producer_tally *tally)
{
    (void)share;
    const struct qs_producer_args *args = QS_ARGS(producer, job, index);
    if (!args->producer)
        qs_record_producer_samples(job, args->subject);
    if (!args->producer || !qs_any_in_block(qs_has_producer_samples(job, args->producer)))
        return false;
    const struct qs_producer_samples *saved = qs_producer_samples_of(job, args->producer);
    uint32_t worst = QS_AGREES;
    float scale;
    QS_FOR_THREADS (thread)
        if (thread < QS_PRODUCER_SAMPLES)
            worst = qs_most(worst, qs_compare_with_producer(&job->operands[args->subject].scaled,
                                                            saved->samples[thread], &scale));
    bool scales_differ = qs_max_in_block(worst) == QS_OTHER_SCALE;
    if (scales_differ && qs_leads_block())
        tally->scales_differ = true;
    return scales_differ;
}

QS_INLINE bool qs_producer_samples_fit(const struct qs_job *job,
                                       const struct qs_producer_args *args,
                                       enum qs_scale_layout fit)
{
    const struct qs_scaled_tensor *scaled = &job->operands[args->subject].scaled;
    const struct qs_producer_sample *samples = qs_producer_samples_of(job, args->producer)->samples;
    struct qs_scale_buffer buffer = {&scaled->scales, scaled->rows, qs_blocks_across(scaled),
                                     args->scale_reach};
    QS_ROLLED
    for (int i = 0; i < QS_PRODUCER_SAMPLES; i++) {
        struct qs_block block = {samples[i].row, samples[i].column / scaled->block_columns, 0, -1};
        uint32_t code;
        if (samples[i].scale != 0 &&
            !(qs_scale_if_laid_out(buffer, fit, block, &code) &&
              qs_is_same_scale(qs_decode((enum qs_format)scaled->scales.format, code),
                               samples[i].scale)))
            return false;
    }
    return true;
}

/* Fills in the count, the first index and the values. Returns whether one factor explains all. */
QS_INLINE bool qs_sum_up_agreement(const struct qs_job *job, const struct qs_producer_args *args,
                                   struct qs_record *record, bool *all_ones)
{
    const struct qs_scaled_tensor *scaled = &job->operands[args->subject].scaled;
    struct qs_difference *difference = &QS_PAYLOAD(producer, record)->difference;
    float factor = 0;
    bool is_one_factor = true;
    QS_ROLLED
    for (int i = 0; i < QS_PRODUCER_SAMPLES; i++) {
        struct qs_producer_sample sample = qs_producer_samples_of(job, args->producer)->samples[i];
        float scale = 0;
        enum qs_agreement agreement = qs_compare_with_producer(scaled, sample, &scale);
        if (sample.scale == 0 || agreement == QS_OTHER_CODES || !qs_is_finite(scale))
            continue;
        factor = difference->among++ ? factor : scale / sample.scale;
        is_one_factor &= qs_is_same_scale(scale / sample.scale, factor);
        *all_ones &= scale == 1;
        uint64_t at =
            qs_scale_index(job, scaled, qs_scale_number(scaled, sample.row, sample.column));
        if (agreement == QS_OTHER_SCALE && (!record->count++ || at < record->element.first)) {
            record->element.first = at;
            difference->found = scale;
            difference->expected = sample.scale;
        }
    }
    return is_one_factor;
}

QS_COLD bool qs_producer_report(const struct qs_job *job, uint32_t index,
                                struct qs_producer_tally *tally)
{
    if (!tally->scales_differ)
        return false;
    const struct qs_producer_args *args = QS_ARGS(producer, job, index);
    const struct qs_scaled_tensor *scaled = &job->operands[args->subject].scaled;
    struct qs_record record;
    qs_begin_record(job, scaled->scale_operand, 0, &record);
    bool all_ones = true, is_one_factor = qs_sum_up_agreement(job, args, &record, &all_ones);
    /* A caller that passes ones applies the scales after the kernel. */
    if (!record.count || all_ones || !qs_is_armed(job))
        return false;

    for (int fit = QS_LAYOUT_COUNT - 1; fit > QS_AS_PASSED; fit--)
        if (!(scaled->flags & QS_PER_MATRIX) &&
            qs_producer_samples_fit(job, args, (enum qs_scale_layout)fit))
            record.detail = (uint8_t)fit;
    if (record.detail)
        job->header.scratch->misreads_scales = true;
    record.check = QS_CHECK_PRODUCER;
    record.is_constant = false;
    QS_PAYLOAD(producer, &record)->site = args->producer;
    record.kind = job->header.is_deep ? QS_FOUND_QUANT_ERROR : QS_FOUND_SCALE_SHAPE;
    /* The caller may have moved a factor to the weight's scale, or to after the kernel. */
    if (!record.detail && (is_one_factor || !job->header.is_deep)) {
        record.kind = QS_FOUND_SCALE_STALE;
        record.severity = QS_WARNING;
    }
    return qs_publish(job, &record);
}
