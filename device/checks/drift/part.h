/* Holds one part of a weight to its baseline. An update leaves nearly every code its sign, so the
 * signs tell updated codes from those of another expert or model. One thread does this. */
#pragma once

#include "device/checks/drift/sample.h"

/* Noise of 10% moves a part's magnitude by a few percent. It may seem to move much more where codes
 * are given their neighbours' powers of two, or where a global scale is unseen or holds the
 * activations' scale too. */
#define QS_JUMP 1.4F
#define QS_LOOSE_JUMP 2.25F

/* No model's weights are this much smaller than those that a scale was made for. */
#define QS_COLLAPSE 0x1p-8F

/* Values that were decoded and are quantized again keep their codes until their scale has moved by
 * half a step of E4M3 or of INT4. An E4M3 scale moves by whole steps of its own. */
#define QS_SCALE_MOVE 1.036F
#define QS_INT4_SCALE_MOVE 1.08F
#define QS_LOOSE_SCALE_MOVE 1.14F
#define QS_BF16_STEP 1.01F

enum { QS_FEWEST_MOVED_FACTORS = 3 };

struct qs_part_change {
    struct qs_drift_finding finding; /* of this part alone */
    uint8_t changed_scales;          /* a bit each */
    uint8_t flipped_parities;        /* if the codes were updated */
    uint8_t large_flips;             /* likewise: codes that crossed zero and went far past it */
    uint8_t changed_factors, nudged_factors;
    bool changed_codes;
    bool is_half_updated; /* some of its tensors changed, and some did not */
};

QS_INLINE uint32_t qs_bits_set64(uint64_t bits)
{
    return qs_bits_set((uint32_t)bits) + qs_bits_set((uint32_t)(bits >> 32));
}

QS_INLINE bool qs_is_beyond(float ratio, float limit)
{
    return ratio > limit || ratio * limit < 1;
}

QS_INLINE uint32_t qs_distance(uint32_t one, uint32_t other)
{
    return one > other ? one - other : other - one;
}

QS_INLINE bool qs_has_same_codes(const struct qs_part *one, const struct qs_part *other)
{
    return one->code_hash == other->code_hash && one->signs == other->signs &&
           one->parities == other->parities;
}

/* Never 0. */
QS_INLINE uint16_t qs_hash_of_part(const struct qs_part *part)
{
    return (uint16_t)((part->code_hash + part->scale_hashes[0] + part->scale_hashes[1] +
                       part->scale_hashes[2]) |
                      1);
}

/* A scale of zero bits in E8M0 is 2^-127. */
QS_INLINE bool qs_has_magnitude(const struct qs_part *part)
{
    return qs_lengthen(part->magnitude) > 0x1p-100F;
}

/* Zeros, constants, dummy FP8 codes and dummy scales are no baseline. Nor is a slot that LoRA
 * adapters come and go in. */
QS_INLINE bool qs_looks_trained(const struct qs_part *part)
{
    uint32_t negative = qs_bits_set64(part->signs);
    return negative >= 12 && negative <= QS_PART_SAMPLES - 12 && qs_has_magnitude(part) &&
           !part->was_empty;
}

QS_INLINE uint32_t qs_scales_in_matrix(const struct qs_matrices *scales)
{
    return scales->rows * scales->columns;
}

/* Whether each sampled code came with its own scales. */
QS_INLINE bool qs_is_paired(const struct qs_job *job, const struct qs_watched_weight *weight)
{
    bool is_paired = true;
    for (uint32_t i = 0; i < weight->scales; i++)
        is_paired &= weight->scaled_slots[i] != QS_NO_SLOT ||
                     qs_scales_in_matrix(&qs_tensors_of(job, weight)[1 + i]) == 1;
    return is_paired;
}

QS_INLINE float qs_jump_limit(const struct qs_job *job, const struct qs_watched_weight *weight,
                              const struct qs_part_sample *now)
{
    if (weight->scales != 1)
        return weight->scales ? QS_LOOSE_JUMP : QS_JUMP;
    bool is_narrow = qs_is_narrow_scale((enum qs_format)qs_tensors_of(job, weight)[1].format);
    return !is_narrow && (now->fractional || qs_is_paired(job, weight)) ? QS_JUMP : QS_LOOSE_JUMP;
}

/* Whether all of the weight's scales are seen, each with its own codes. */
QS_INLINE bool qs_is_fully_decoded(const struct qs_job *job, const struct qs_watched_weight *weight)
{
    bool lacks_global = weight->scales == 1 && qs_tensors_of(job, weight)[1].format == QS_E4M3;
    return !lacks_global && qs_is_paired(job, weight);
}

/* Whether a block's power of two cannot move and leave one of the sampled codes as it was. */
QS_INLINE bool qs_exponents_move_codes(const struct qs_job *job,
                                       const struct qs_watched_weight *weight,
                                       const struct qs_part_sample *now)
{
    return weight->scales == 1 && !now->fractional && now->nonzero == UINT64_MAX &&
           qs_tensors_of(job, weight)->format == QS_E4M3 && weight->scaled_slots[0] != QS_NO_SLOT &&
           job->operands[weight->scaled_slots[0]].scaled.block_columns >= 128;
}

/* No model has such weights: FP8 codes that fill their range, under scales that have fallen to 1 or
 * have been inverted. */
QS_INLINE bool qs_is_enormous(const struct qs_part_sample *now)
{
    float magnitude = qs_lengthen(now->part.magnitude);
    return now->is_unscaled ? magnitude > 8 : now->fractional && magnitude > 4096;
}

/* Of the scales that changed, the one that changed most, as a finding's `tensor`. */
QS_INLINE uint8_t qs_likeliest_scale(const struct qs_part *old, const struct qs_part *now,
                                     uint32_t changed)
{
    uint32_t tensor = 0, furthest = 0;
    QS_FOR_OPERANDS (i, changed) {
        uint32_t distance = qs_distance(old->exponents[i], now->exponents[i]);
        tensor = distance >= furthest ? i + 1 : tensor;
        furthest = qs_most(furthest, distance);
    }
    return (uint8_t)tensor;
}

/* Returns how many factors moved further than rounding takes them in so many updates. */
QS_INLINE uint32_t qs_compare_factors(const struct qs_matrices *tensors, uint32_t updates,
                                      const struct qs_part *old, const struct qs_part *now,
                                      struct qs_part_change *change)
{
    bool is_exact = qs_bits_set(change->changed_scales) == 1 &&
                    tensors[qs_likeliest_scale(old, now, change->changed_scales)].format != QS_E4M3;
    float limit = !is_exact                    ? QS_LOOSE_SCALE_MOVE
                  : tensors->format == QS_INT4 ? QS_INT4_SCALE_MOVE
                                               : QS_SCALE_MOVE;
    limit += (limit - 1) * (float)(qs_most(updates, 1) - 1);
    uint32_t moved = 0, furthest = 0;
    QS_ROLLED
    for (int i = 0; i < QS_KEPT_FACTORS; i++) {
        uint32_t distance = qs_distance(old->factors[i], now->factors[i]);
        if (!distance || !old->factors[i])
            continue;
        float ratio = qs_lengthen(now->factors[i]) / qs_lengthen(old->factors[i]);
        moved += qs_is_beyond(ratio, limit);
        change->changed_factors++;
        change->nudged_factors += distance > 1; /* rounding to BF16 gives at most 1 */
        change->finding.scale_ratio = distance > furthest ? ratio : change->finding.scale_ratio;
        furthest = qs_most(furthest, distance);
    }
    return moved;
}

/* Whether a scale has so many values here that new data cannot give the same ones by chance. */
QS_INLINE bool qs_is_varied(const struct qs_job *job, const struct qs_watched_weight *weight,
                            const struct qs_part_sample *now, uint32_t scale)
{
    const struct qs_matrices *scales = &qs_tensors_of(job, weight)[1 + scale];
    uint32_t count = qs_most(qs_scales_in_matrix(scales) / weight->bands, scales->columns);
    return now->variety[scale] >= QS_PART_SAMPLES / 4 &&
           count >= (now->fractional >> scale & 1 ? 6 : 128);
}

/* Whether the codes were another expert's, whose scale was another. An expert may have replicas. */
QS_INLINE bool qs_left_scale_behind(const struct qs_job *job,
                                    const struct qs_watched_weight *weight, uint32_t number,
                                    const struct qs_part *now, uint32_t scale, uint16_t *source)
{
    bool is_found = false;
    QS_ROLLED
    for (uint32_t i = number % weight->bands; i < qs_part_count(job, weight); i += weight->bands) {
        const struct qs_part *other = qs_kept_part(job, weight, i);
        if (!qs_has_same_codes(other, now))
            continue;
        if (other->scale_hashes[scale] == now->scale_hashes[scale])
            return false;
        is_found = true;
        *source = (uint16_t)(i / weight->bands);
    }
    return is_found;
}

QS_INLINE bool qs_has_others_scale(const struct qs_job *job, const struct qs_watched_weight *weight,
                                   uint32_t number, const struct qs_part *now, uint32_t scale)
{
    QS_ROLLED
    for (uint32_t i = number % weight->bands; i < qs_part_count(job, weight); i += weight->bands)
        if (qs_kept_part(job, weight, i)->scale_hashes[scale] == now->scale_hashes[scale])
            return true;
    return false;
}

/* Other codes may have any magnitude, but must bring their own scales. */
QS_INLINE enum qs_drift qs_judge_replaced(const struct qs_job *job,
                                          const struct qs_watched_weight *weight, uint32_t number,
                                          const struct qs_part_sample *now,
                                          struct qs_part_change *change)
{
    struct qs_drift_finding *finding = &change->finding;
    /* Values that were cast to the codes' format, and not divided by the scales that stayed. */
    if (weight->scales && !change->changed_scales && !now->is_unscaled &&
        finding->ratio < QS_COLLAPSE)
        return now->part.is_dummy ? QS_NO_DRIFT : QS_PARTS_JUMPED;
    /* Real weights that decode to no more than the dummy ones did. */
    bool is_still_tiny = !change->changed_scales && qs_kept_part(job, weight, number)->is_dummy &&
                         !now->part.is_dummy && finding->ratio < QS_JUMP;
    enum qs_drift drift = QS_NO_DRIFT;
    QS_FOR_OPERANDS (i, ((1U << weight->scales) - 1) & ~change->changed_scales) {
        const struct qs_part *neighbour =
            qs_kept_part(job, weight, number - (number < weight->bands ? 0 : weight->bands));
        enum qs_drift found = QS_NO_DRIFT;
        if (qs_left_scale_behind(job, weight, number, &now->part, i, &finding->source))
            found = QS_EXPERTS_MOVED;
        else if (qs_is_varied(job, weight, now, i))
            found = QS_CODES_ALONE;
        else if (now->fractional >> i & 1 &&
                 neighbour->scale_hashes[i] != now->part.scale_hashes[i])
            found = QS_EXPERT_ALONE;
        else if (is_still_tiny)
            found = QS_DUMMY_SCALES_KEPT;
        finding->tensor = found < drift ? (uint8_t)(i + 1) : finding->tensor;
        drift = found < drift ? found : drift;
    }
    return drift;
}

QS_INLINE enum qs_drift qs_judge_part(const struct qs_job *job,
                                      const struct qs_watched_weight *weight, uint32_t number,
                                      const struct qs_part_sample *now,
                                      struct qs_part_change *change)
{
    const struct qs_part *old = qs_kept_part(job, weight, number);
    struct qs_drift_finding *finding = &change->finding;
    uint32_t nonzero = qs_bits_set64(now->nonzero);
    uint32_t flips = qs_bits_set64((old->signs ^ now->part.signs) & now->nonzero);
    uint32_t moved = qs_compare_factors(qs_tensors_of(job, weight), qs_watch_of(job)->changes, old,
                                        &now->part, change);
    bool has_codes = 3 * nonzero >= qs_bits_set64(old->signs);
    finding->ratio = qs_lengthen(now->part.magnitude) / qs_lengthen(old->magnitude);
    finding->tensor = has_codes ? qs_likeliest_scale(old, &now->part, change->changed_scales) : 0;
    if (!has_codes || !qs_has_magnitude(&now->part))
        return QS_ZEROED;
    if (change->changed_scales && finding->ratio > 16 && qs_is_enormous(now))
        return QS_JUMPED;
    if (4 * flips >= nonzero)
        return qs_judge_replaced(job, weight, number, now, change);
    if (nonzero < 16)
        return QS_NO_DRIFT;

    change->flipped_parities = (uint8_t)qs_bits_set(old->parities ^ now->part.parities);
    change->large_flips = (uint8_t)qs_bits_set64((old->signs ^ now->part.signs) & now->large);
    /* With more flips, the old magnitude says little about the new one. */
    if (8 * flips + 16 <= nonzero && qs_is_beyond(finding->ratio, QS_JUMP)) {
        bool is_plain = qs_is_beyond(finding->ratio, qs_jump_limit(job, weight, now));
        if (is_plain || (change->changed_codes && qs_is_fully_decoded(job, weight))) {
            if (change->changed_codes && !qs_is_beyond(finding->scale_ratio, QS_JUMP))
                finding->tensor = 0;
            return is_plain ? QS_JUMPED : QS_PARTS_JUMPED;
        }
    }
    if (!change->changed_codes && moved >= QS_FEWEST_MOVED_FACTORS)
        return QS_SCALES_ALONE;
    if (!change->changed_codes && qs_is_beyond(finding->ratio, QS_BF16_STEP) &&
        qs_exponents_move_codes(job, weight, now)) {
        /* The factors that are kept may have missed the blocks that moved. */
        if (!change->changed_factors)
            finding->scale_ratio = finding->ratio > 1 ? 2.0F : 0.5F;
        return QS_EXPONENTS_ALONE;
    }
    if (!change->changed_codes && qs_is_beyond(finding->scale_ratio, QS_BF16_STEP) &&
        qs_has_others_scale(job, weight, number, &now->part, finding->tensor - 1U))
        return QS_SCALES_SWAPPED;
    if (!(now->fractional & 1) || !qs_is_varied(job, weight, now, 0))
        return QS_NO_DRIFT;
    finding->tensor = 1;
    return !change->changed_codes    ? QS_SCALES_NUDGED
           : !change->changed_scales ? QS_CODES_NUDGED
                                     : QS_NO_DRIFT;
}

QS_COLD void qs_compare_part(const struct qs_job *job, const struct qs_watched_weight *weight,
                             uint32_t number, const struct qs_part_sample *now,
                             struct qs_part_change *change)
{
    const struct qs_part *old = qs_kept_part(job, weight, number);
    memset(change, 0, sizeof *change);
    change->finding.drift = QS_NO_DRIFT;
    change->finding.scale_ratio = 1;
    change->changed_codes = !qs_has_same_codes(old, &now->part);
    for (uint32_t i = 0; i < weight->scales; i++)
        change->changed_scales |= (old->scale_hashes[i] != now->part.scale_hashes[i]) << i;
    uint32_t changed = change->changed_codes + qs_bits_set(change->changed_scales);
    if (!changed || now->is_invalid || old->reported == qs_hash_of_part(&now->part))
        return;
    change->is_half_updated = changed <= weight->scales;
    if (qs_looks_trained(old))
        change->finding.drift = (uint8_t)qs_judge_part(job, weight, number, now, change);
}
