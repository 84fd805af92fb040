/* The review of a call's scales, each beside its data. It is too slow for every run, so it is done
 * when one is due, when the weight is new, or when a scale looks odd. */
#pragma once

#include "device/checks/scales/saturation.h"
#include "device/checks/scales/scales.h"
#include "device/checks/scales/shards.h"
#include "device/common/stats.h"

/* From this share of subnormal codes on, the error is over twice the format's usual one. */
enum { QS_TINY_PERCENT = 90, QS_FEWEST_TINY = 64 };

/* Run by one whole block, or shared among all that come. */
QS_COLD void qs_review(const struct qs_job *job, bool weight_is_new)
{
    QS_FOR_OPERANDS (i, job->header.paired) {
        uint32_t flags = job->operands[i].pairing.flags;
        if (qs_review_scales(job, i) && flags & QS_COUNTS_CODES)
            qs_review_codes(job, i);
        if (flags & QS_MAY_BE_SHARDED)
            qs_review_shards(job, i, weight_is_new);
    }
    if (qs_leads_block())
        job->header.scratch->reviewed = true;
    qs_fence();
    qs_any_in_block(false);
}

/* The rest is the judge's: one lane runs it. */

QS_INLINE bool qs_is_live(const struct qs_job *job, uint32_t index)
{
    return qs_is_certain(job, index) && qs_is_armed(job) &&
           !(qs_batch_is_current(job) && !job->header.memory->batch.live_rows);
}

QS_COLD void qs_begin_flaw(const struct qs_job *job, uint32_t index, enum qs_flaw flaw,
                           struct qs_record *record)
{
    const struct qs_pairing *pairing = &job->operands[index].pairing;
    const struct qs_review *review = &job->header.scratch->of[index].review;
    qs_begin_record(job, flaw < QS_SATURATED ? pairing->scale_operand : index,
                    ~review->first_inverted[flaw], record);
    record->check = QS_CHECK_SCALES;
    record->severity = QS_WARNING;
    record->detail = (uint8_t)flaw;
    record->count = review->count[flaw];
    record->values[QS_FLAW_VALUE] = qs_float_of_key(~review->least_inverted);
    record->values[QS_FLAW_AMONG] = flaw < QS_SATURATED ? qs_scale_count(pairing) : review->codes;
}

/* A scale that underflows by block is a matter of degree. */
QS_INLINE bool qs_may_underflow(const struct qs_job *job, const struct qs_pairing *pairing)
{
    return qs_is_narrow_scale((enum qs_format)pairing->scales.format) ||
           !(pairing->flags & QS_PER_MATRIX || qs_is_constant_scale(job, pairing));
}

/* Returns whether there is an error. */
QS_COLD bool qs_judge_invalid(const struct qs_job *job, uint32_t index)
{
    const struct qs_pairing *pairing = &job->operands[index].pairing;
    int last = qs_may_underflow(job, pairing) ? QS_FRACTIONAL : QS_SUBNORMAL;
    bool is_error = false;
    QS_ROLLED
    for (int flaw = 0; flaw <= last; flaw++) {
        if (!job->header.scratch->of[index].review.count[flaw])
            continue;
        struct qs_record record;
        qs_begin_flaw(job, index, (enum qs_flaw)flaw, &record);
        record.kind = QS_FOUND_SCALE_INVALID;
        record.severity = QS_ERROR;
        is_error |= qs_publish(job, &record);
    }
    return is_error;
}

QS_COLD void qs_judge_underflow(const struct qs_job *job, uint32_t index)
{
    const struct qs_pairing *pairing = &job->operands[index].pairing;
    const struct qs_review *review = &job->header.scratch->of[index].review;
    uint64_t count = (uint64_t)review->count[QS_VANISHED] + review->count[QS_SUBNORMAL];
    uint64_t among = qs_scale_count(pairing);
    if (!qs_is_constant_scale(job, pairing))
        among = qs_share_in_play(job, pairing->scale_operand, among);
    if (!qs_may_underflow(job, pairing) || pairing->flags & QS_UNDERFLOW_SEEN ||
        !qs_is_much_underflow(count, among))
        return;
    struct qs_record record;
    qs_begin_flaw(job, index, QS_SUBNORMAL, &record);
    record.kind = QS_FOUND_SCALE_UNDERFLOW;
    record.count = count;
    record.spot.first =
        ~qs_most(review->first_inverted[QS_VANISHED], review->first_inverted[QS_SUBNORMAL]);
    record.values[QS_FLAW_VALUE] = review->count[QS_VANISHED];
    record.values[QS_FLAW_AMONG] = (double)(among > count ? among : count);
    qs_publish(job, &record);
}

QS_COLD void qs_judge_shards(const struct qs_job *job, uint32_t index)
{
    const struct qs_pairing *pairing = &job->operands[index].pairing;
    const struct qs_review *review = &job->header.scratch->of[index].review;
    qs_site(job)->shards_fingerprint = review->fingerprint;
    if (!review->count[QS_STALE])
        return;
    uint32_t matrix = ~(uint32_t)(review->stale_peak >> 32);
    float gate = qs_shard_scale(pairing, matrix, 0), up = qs_shard_scale(pairing, matrix, 1);
    struct qs_record record;
    qs_begin_flaw(job, index, QS_STALE, &record);
    record.kind = QS_FOUND_SCALE_STALE;
    record.spot.first =
        qs_scale_index(job, pairing, qs_shard_scale_number(pairing, matrix, up < gate));
    record.values[QS_FLAW_AMONG] = qs_matrices(pairing);
    record.values[QS_FLAW_RATIO] = qs_scale_ratio(gate, up);
    record.values[QS_FLAW_PEAK] = qs_float_of_bits((uint32_t)review->stale_peak);
    qs_publish(job, &record);
}

/* Nothing says that the scale is static, but one that has changed since the last review is not. */
QS_COLD void qs_judge_codes(const struct qs_job *job, uint32_t index)
{
    const struct qs_review *review = &job->header.scratch->of[index].review;
    struct qs_site_memory *site = qs_site(job);
    bool is_dynamic = site->input_scale && site->input_scale != review->largest;
    site->input_scale = review->largest;
    bool is_tiny = review->count[QS_TINY] >= QS_FEWEST_TINY &&
                   100 * review->count[QS_TINY] >= QS_TINY_PERCENT * review->codes;
    if (is_dynamic || !(review->count[QS_SATURATED] || is_tiny) || !qs_is_live(job, index))
        return;
    struct qs_record record;
    qs_begin_flaw(job, index, review->count[QS_SATURATED] ? QS_SATURATED : QS_TINY, &record);
    record.kind = QS_FOUND_CLIPPING;
    qs_publish(job, &record);
}

/* Returns whether there is an error. */
QS_COLD bool qs_judge_pairing(const struct qs_job *job, uint32_t index)
{
    const struct qs_pairing *pairing = &job->operands[index].pairing;
    const struct qs_review *review = &job->header.scratch->of[index].review;
    bool is_constant = qs_is_constant_scale(job, pairing);
    /* A "weight" that changes from run to run is an activation. */
    bool counts_unarmed =
        is_constant && !job->header.warms_up && qs_site(job)->changed_run != qs_this_run(job);
    if (!review->largest ||
        !(counts_unarmed ||
          (is_constant ? qs_is_armed(job) : qs_is_live(job, pairing->scale_operand)))) {
        if (pairing->flags & QS_MAY_BE_SHARDED)
            qs_site(job)->shards_fingerprint = 0;
        return false;
    }
    const struct qs_label label = job->operands[pairing->scale_operand].label;
    /* A cache's scales are measured as they are applied. */
    if (label.role < QS_Q_SCALE)
        qs_measure_once(job, pairing->scale_operand, label, is_constant, QS_LEAST_AND_LARGEST,
                        qs_float_of_key(~review->least_inverted), qs_float_of_key(review->largest));
    if (qs_judge_invalid(job, index))
        return true;
    qs_judge_underflow(job, index);
    if (pairing->flags & QS_MAY_BE_SHARDED)
        qs_judge_shards(job, index);
    if (pairing->flags & QS_COUNTS_CODES)
        qs_judge_codes(job, index);
    return false;
}

/* Returns whether there is an error, and leaves the call's reviews empty. */
QS_COLD bool qs_judge_reviews(const struct qs_job *job)
{
    struct qs_scratch *scratch = job->header.scratch;
    bool is_error = false;
    QS_FOR_OPERANDS (i, job->header.paired) {
        is_error |= qs_judge_pairing(job, i);
        memset(&scratch->of[i].review, 0, sizeof scratch->of[i].review);
    }
    /* Zeros in padding would otherwise bring on a review at every run. */
    qs_site(job)->tolerates_odd_scales = scratch->met_odd_scale && !is_error;
    scratch->reviewed = scratch->met_odd_scale = false;
    return is_error;
}
