/* A sample of an attention op's outputs, computed again in FP32 from its queries, keys and values.
 * A block takes one sample at a time. */
#pragma once

#include "device/checks/attention/softmax.h"
#include "device/common/wrong_samples.h"

#define QS_ATTENTION_ERROR 0.05F

struct qs_attention_tally {
    struct qs_wrong_samples wrong;
};

struct qs_attention_payload {
    struct qs_recomputed_payload recomputed;
};

/* How far a healthy kernel's weighted sum of `keys` values may be from ours, whose norm is `norm`.
 * With FP8 values the weights are rounded to FP8 too, and the tensor cores cut each term to 13 bits
 * under the sum's exponent. Rounding mostly cancels, except among keys that are alike. */
QS_INLINE float qs_attention_rounding(const struct qs_attention *op,
                                      const struct qs_softmax_sums *sums, float keys, float norm,
                                      float size)
{
    float of_logits = qs_square_root(sums->squared_doubted_sizes) +
                      norm * qs_square_root(sums->squared_doubts) / sums->weights;
    if (op->value.bytes > 1)
        return of_logits + 0x1p-9F * sums->sizes;
    float step = op->value.format == QS_E5M2 ? 0x1p-2F : 0x1p-3F;
    float agreement = sums->sizes > 0 ? norm / sums->sizes : 0;
    return of_logits + step * (size + sums->sizes / 8) + sums->flushed_sizes +
           0x1p-14F * keys * (agreement + 0x1p-4F) * size;
}

struct qs_attention_verdict {
    float error;     /* 0 if the sample cannot be judged */
    float expected;  /* in the column that is furthest off */
    uint32_t column; /* within the sample */
};

/* The values may cancel to nothing, so the error is held to the size that they would give the
 * output if their signs were random. What is not finite is the scan's to report. */
QS_COLD void qs_judge_attention(const struct qs_attention_args *args,
                                const struct qs_attention_sample *sample,
                                const struct qs_softmax_sums *sums,
                                struct qs_attention_verdict *verdict)
{
    const struct qs_heads *output = &args->output;
    struct qs_head_part off = qs_load_head_part(
        output, qs_head_of_token(output, sample->row, sample->head), sample->column);
    float scale = qs_scale_of_sample(args, sample, true) / sums->weights, furthest = -1, all = 0;
    QS_UNROLL
    for (int i = 0; i < QS_HEAD_PART; i++) {
        float expected = sums->values.value[i] * scale;
        off.value[i] -= expected;
        all += off.value[i] * off.value[i];
        if (qs_magnitude(off.value[i]) > furthest) {
            furthest = qs_magnitude(off.value[i]);
            verdict->expected = expected;
            verdict->column = i;
        }
    }
    float norm = qs_norm_of_part(&sums->values), size = qs_square_root(sums->squared_sizes);
    size = norm > size ? norm : size;
    float keys = (float)(sample->end_key - sample->first_key);
    float excess = qs_square_root(all) - (output->format == QS_FP16 ? 0x1p-23F : 0x1p-50F) -
                   scale * qs_attention_rounding(&args->op, sums, keys, norm, size);
    bool is_finite = qs_is_finite(all + sums->squared_doubts + sums->squared_doubted_sizes);
    verdict->error = !is_finite || !(scale > 0 && excess > 0) ? 0
                     : size > 0                               ? excess / (scale * size)
                                                              : 1;
}

/* Minus infinity weighs nothing. */
QS_INLINE float qs_sink_of(const struct qs_attention *op, uint32_t head)
{
    if (!op->sinks)
        return -qs_float_of_bits(QS_FLOAT_INF);
    return qs_decode((enum qs_format)op->sink_format, op->sink_format == QS_FP32
                                                          ? ((const uint32_t *)op->sinks)[head]
                                                          : ((const uint16_t *)op->sinks)[head]);
}

/* Run by one whole block. Returns, to its leader, whether the sample is wrong.
 *
 * With FP8 keys, a sample that looks wrong gets a second try. That one rounds the queries to E4M3,
 * as XQA does on Hopper, and knows from its start which weights are small beside the largest. */
QS_INLINE bool qs_recompute_attention(const struct qs_job *job, uint32_t index, uint32_t number,
                                      struct qs_attention_tally *errors)
{
    const struct qs_attention_args *args = QS_ARGS(attention, job, index);
    struct qs_attention_sample sample;
    qs_choose_attention_sample(job, index, number, &sample);
    float scale = qs_scale_of_sample(args, &sample, false);
    float sink = qs_sink_of(&args->op, sample.head);
    bool is_wrong = sample.first_key < sample.end_key && scale > 0;
    struct qs_attention_verdict verdict = {0, 0, 0}, first_try = verdict;
    struct qs_softmax_sums sums;
    sums.largest = sink > -0x1p100F ? sink : -0x1p100F;
    int tries = args->op.key.bytes == 1 ? 2 : 1;
    QS_ROLLED
    for (int turn = 0; turn < tries && qs_any_in_block(is_wrong); turn++) {
        qs_attend_to_keys(job, &args->op, &sample, scale,
                          turn && args->op.query.bytes > 1 && args->op.key.format == QS_E4M3,
                          &sums);
        sums.weights += qs_exponential(sink - sums.largest);
        is_wrong &= qs_leads_block();
        if (is_wrong)
            qs_judge_attention(args, &sample, &sums, &verdict);
        is_wrong &= verdict.error > QS_ATTENTION_ERROR;
        if (!turn)
            first_try = verdict;
    }
    if (!is_wrong)
        return false;
    uint32_t place = (uint32_t)qs_first_output(&args->output, &sample) + first_try.column;
    qs_add_wrong_sample(&errors->wrong, qs_sample_key(place, first_try.expected), verdict.error);
    return true;
}

QS_INLINE bool qs_attention_precheck(const struct qs_job *job, uint32_t index,
                                     struct qs_share share)
{
    (void)job, (void)index, (void)share;
    return true;
}

QS_COLD bool qs_attention_run(const struct qs_job *job, uint32_t index, struct qs_share share,
                              struct qs_attention_tally *errors)
{
    bool is_wrong = false;
    for (uint32_t number = share.first; number < QS_ATTENTION_SAMPLES; number += share.step)
        is_wrong |= qs_recompute_attention(job, index, number, errors);
    return is_wrong;
}

QS_COLD bool qs_attention_report(const struct qs_job *job, uint32_t index,
                                 struct qs_attention_tally *errors)
{
    if (!qs_has_wrong_samples(job, &errors->wrong))
        return false;

    const struct qs_heads *output = &QS_ARGS(attention, job, index)->output;
    uint32_t first = qs_first_wrong_index(&errors->wrong);
    uint32_t head = first / output->width, column = first % output->width;
    struct qs_head_part found = qs_load_head_part(
        output, qs_head_of_token(output, head / output->heads, head % output->heads),
        column / QS_HEAD_PART * QS_HEAD_PART);
    struct qs_record record;
    qs_begin_wrong_record(job, index, &errors->wrong, found.value[column % QS_HEAD_PART],
                          QS_ATTENTION_SAMPLES, &record);
    record.check = QS_CHECK_ATTENTION;
    record.kind = QS_FOUND_ATTENTION_ERROR;
    return qs_publish(job, &record);
}
