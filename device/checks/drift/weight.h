/* Holds a whole weight to its baseline, and renews the baseline. One block does all of this, and a
 * thread takes a part at a time. */
#pragma once

#include "device/checks/drift/part.h"

/* Of experts that came from elsewhere and kept a slot's scale. A few may have the same amax. */
enum { QS_FEWEST_EXPERTS_ALONE = 8 };

/* In a weight with fewer, a small update may leave every amax as it was. */
enum { QS_FEWEST_NUDGED_SCALES = 64 };

/* Blocks whose largest code is looked up: where other evidence says that the scales are dynamic,
 * and where there is no other. */
enum { QS_FEW_PEAKS = 32, QS_MANY_PEAKS = 128 };

/* A drift that takes several parts to show is reported as its plain kind. */
QS_INLINE enum qs_drift qs_plain_drift(uint32_t drift)
{
    switch (drift) {
    case QS_PARTS_JUMPED:
        return QS_JUMPED;
    case QS_SCALES_SWAPPED:
    case QS_EXPONENTS_ALONE:
    case QS_SCALES_NUDGED:
        return QS_SCALES_ALONE;
    case QS_EXPERT_ALONE:
    case QS_DUMMY_SCALES_KEPT:
    case QS_CODES_NUDGED:
        return QS_CODES_ALONE;
    default:
        return (enum qs_drift)drift;
    }
}

/* What the parts add up to. The first are by enum qs_drift. */
enum qs_drift_sum {
    QS_CHANGED_CODES = QS_NO_DRIFT,
    QS_FLIPPED_PARITIES,
    QS_LARGE_FLIPS,
    QS_CHANGED_FACTORS,
    QS_NUDGED_FACTORS,
    QS_CHANGED_SCALE, /* plus the scale's number */
    QS_DRIFT_SUMS = QS_CHANGED_SCALE + QS_WEIGHT_SCALES
};

struct qs_drift_sums {
    uint32_t of[QS_DRIFT_SUMS];
    uint32_t first_inverted[QS_HALF_UPDATED], last[QS_HALF_UPDATED];
};

QS_INLINE void qs_add_change(struct qs_drift_sums *sums, uint32_t number,
                             const struct qs_part_change *change)
{
    uint32_t drift = change->finding.drift;
    sums->of[QS_CHANGED_CODES] += change->changed_codes;
    sums->of[QS_FLIPPED_PARITIES] += change->flipped_parities;
    sums->of[QS_LARGE_FLIPS] += change->large_flips;
    sums->of[QS_CHANGED_FACTORS] += change->changed_factors;
    sums->of[QS_NUDGED_FACTORS] += change->nudged_factors;
    QS_FOR_OPERANDS (i, change->changed_scales)
        sums->of[QS_CHANGED_SCALE + i]++;
    sums->of[QS_HALF_UPDATED] += change->is_half_updated;
    if (drift == QS_NO_DRIFT)
        return;
    sums->of[drift]++;
    sums->first_inverted[drift] = qs_most(sums->first_inverted[drift], ~number);
    sums->last[drift] = qs_most(sums->last[drift], number);
}

/* Whether a tenth or so of the codes have changed in an update. Half of those change parity. */
QS_INLINE bool qs_is_rewritten(const struct qs_drift_sums *sums, uint32_t parts)
{
    return 25 * sums->of[QS_FLIPPED_PARITIES] >= QS_PARITY_SAMPLES * parts;
}

/* A step that takes a code far across zero would take a block's peak off the top of the range, and
 * does that some ten times as often. So of the blocks that are looked up, 20 would fall short. */
QS_INLINE bool qs_is_large_update(const struct qs_matrices *codes, const struct qs_drift_sums *sums,
                                  uint32_t parts)
{
    uint32_t flips = sums->of[QS_LARGE_FLIPS];
    uint32_t blocks = qs_least(qs_scales_in_matrix(&codes[1]) * codes[1].stack, QS_MANY_PEAKS);
    return codes->format == QS_E4M3 && flips >= 8 && flips * blocks >= 2 * QS_PART_SAMPLES * parts;
}

/* Whether the parts with this flaw are evidence enough, given what the others did. */
QS_INLINE bool qs_is_evident(const struct qs_job *job, const struct qs_watched_weight *weight,
                             const struct qs_drift_sums *sums,
                             const struct qs_drift_finding *finding)
{
    const struct qs_matrices *tensor = &qs_tensors_of(job, weight)[finding->tensor];
    uint32_t parts = qs_part_count(job, weight), scale = finding->tensor - 1U;
    /* One large value may make up much of a part's magnitude. */
    if (finding->drift == QS_PARTS_JUMPED && finding->count < qs_most(4, parts / 4))
        return false;
    if (finding->tensor == 0)
        return true;
    /* Another tensor of scales is no change to this one, as when a benchmark tries several, unless
     * it came with an update of the codes. */
    const struct qs_baseline *baseline = &job->header.memory->drift[weight->baseline].baseline;
    if (baseline->addresses[scale] != (uint32_t)(uintptr_t)tensor->base)
        return finding->drift == QS_JUMPED && qs_is_rewritten(sums, parts);
    bool kept_codes = !sums->of[QS_CHANGED_CODES], kept_scale = !sums->of[QS_CHANGED_SCALE + scale];
    bool has_many = qs_scales_in_matrix(tensor) * tensor->stack >= QS_FEWEST_NUDGED_SCALES;
    switch (finding->drift) {
    case QS_SCALES_ALONE:
        return kept_codes || qs_is_paired(job, weight);
    case QS_CODES_ALONE:
        /* In a large update under static scales, a few parts look like another model's. */
        return kept_scale ? 4 * finding->count >= 3 * sums->of[QS_CHANGED_CODES]
                          : qs_is_paired(job, weight);
    case QS_SCALES_SWAPPED:
        return kept_codes && finding->count >= 2U * weight->bands;
    case QS_EXPONENTS_ALONE:
        return kept_codes;
    case QS_DUMMY_SCALES_KEPT:
        return kept_scale && finding->count >= qs_most(2, parts - parts / 4);
    case QS_EXPERT_ALONE:
        return kept_scale && finding->count >= QS_FEWEST_EXPERTS_ALONE * (uint32_t)weight->bands;
    case QS_CODES_NUDGED:
        return kept_scale && has_many && qs_is_paired(job, weight) && qs_is_rewritten(sums, parts);
    case QS_SCALES_NUDGED:
        return kept_codes && has_many && 5 * sums->of[QS_NUDGED_FACTORS] >= QS_KEPT_FACTORS * parts;
    default:
        return true;
    }
}

/* A barrier. Leaves the leader with the weight's gravest flaw, or with QS_NO_DRIFT. */
QS_COLD void qs_compare_weight(const struct qs_job *job, const struct qs_watched_weight *weight,
                               struct qs_drift_finding *finding)
{
    uint32_t parts = qs_part_count(job, weight);
    struct qs_drift_sums sums;
    struct qs_part_sample now;
    struct qs_part_change change;
    memset(&sums, 0, sizeof sums);
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = thread; i < parts; i += QS_THREADS) {
            qs_sample_part(job, weight, i, &now);
            qs_compare_part(job, weight, i, &now, &change);
            qs_add_change(&sums, i, &change);
        }
    }
    QS_ROLLED
    for (int i = 0; i < QS_DRIFT_SUMS; i++)
        sums.of[i] = qs_sum_in_block(sums.of[i]);
    QS_ROLLED
    for (int i = 0; i < QS_HALF_UPDATED; i++) {
        sums.first_inverted[i] = qs_max_in_block(sums.first_inverted[i]);
        sums.last[i] = qs_max_in_block(sums.last[i]);
    }
    if (!qs_leads_block())
        return;

    struct qs_memory *memory = job->header.memory;
    if (qs_is_rewritten(&sums, parts) && sums.of[QS_CHANGED_SCALE] &&
        3 * sums.of[QS_CHANGED_FACTORS] >= QS_KEPT_FACTORS * parts)
        memory->requantized_step = (uint32_t)memory->counters[QS_STEPS];
    QS_ROLLED
    for (int drift = 0; drift < QS_HALF_UPDATED; drift++) {
        if (!sums.of[drift])
            continue;
        uint32_t first = ~sums.first_inverted[drift];
        qs_sample_part(job, weight, first, &now);
        qs_compare_part(job, weight, first, &now, &change);
        *finding = change.finding;
        finding->first = first;
        finding->last = sums.last[drift];
        finding->count = sums.of[drift];
        finding->is_large = drift == QS_CODES_NUDGED &&
                            qs_is_large_update(qs_tensors_of(job, weight), &sums, parts);
        if (finding->drift == drift && qs_is_evident(job, weight, &sums, finding))
            return;
    }
    finding->drift = sums.of[QS_HALF_UPDATED] ? QS_HALF_UPDATED : QS_NO_DRIFT;
}

/* A barrier. Whether the codes under a scale peak at the top of their format, as they do when it
 * was worked out from them. Under a static scale, about half of the blocks fall short. */
QS_COLD bool qs_has_dynamic_scale(const struct qs_scaled_tensor *scaled, uint32_t blocks)
{
    enum { MOST_SHORT = 2, MOST_VALUES = 128 * 128 };
    uint32_t across = qs_blocks_across(scaled), down = qs_blocks_down(scaled), short_blocks = 0;
    QS_ROLLED
    for (uint32_t i = 0; i < blocks; i++) {
        uint32_t number = qs_fraction_of(i * QS_GOLDEN_FRACTION, qs_scale_count(scaled));
        uint32_t top = number / across % down * scaled->block_rows;
        uint32_t left = number % across * scaled->block_columns;
        uint32_t columns = qs_least(scaled->block_columns, scaled->columns - left);
        uint64_t values =
            (uint64_t)qs_least(scaled->block_rows, scaled->matrix_rows - top) * columns;
        top += number / across / down * scaled->matrix_rows;
        uint32_t peak = 0;
        QS_FOR_THREADS (thread) {
            QS_ROLLED
            for (uint32_t j = thread; j < values && j < MOST_VALUES; j += QS_THREADS) {
                float value = qs_value_in_row(
                    &scaled->data, qs_row_at(&scaled->data, top + j / columns), left + j % columns);
                peak = qs_most(peak, qs_bits_of_float(qs_magnitude(value)));
            }
        }
        peak = qs_max_in_block(peak);
        /* A power of two may be twice too large, and part of a block need not hold its peak. */
        float slack = values > MOST_VALUES                                       ? 16.0F
                      : qs_bits_of_float(qs_scale_numbered(scaled, number)) << 9 ? 1.0F
                                                                                 : 2.0F;
        short_blocks += peak && qs_float_of_bits(peak) * slack <
                                    qs_range_of((enum qs_format)scaled->data.format).largest;
    }
    return !qs_any_in_block(short_blocks > (blocks == QS_FEW_PEAKS ? MOST_SHORT : 0));
}

enum qs_renewal {
    QS_START_ANEW,
    QS_ACCEPT,
    QS_MARK_REPORTED, /* the baseline stays, so that a repair or the next update is held to it */
};

QS_INLINE void qs_renew_part(struct qs_part *old, struct qs_part_sample *now,
                             enum qs_renewal renewal)
{
    uint16_t hash = qs_hash_of_part(&now->part);
    if (renewal == QS_MARK_REPORTED) {
        old->reported = hash;
    } else if (renewal == QS_START_ANEW || (!now->is_invalid && old->reported != hash) ||
               qs_hash_of_part(old) == hash) {
        now->part.was_empty |= old->was_empty;
        *old = now->part;
    }
}

QS_COLD void qs_renew_baseline(const struct qs_job *job, const struct qs_watched_weight *weight,
                               enum qs_renewal renewal, uint32_t arming)
{
    struct qs_part_sample now;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = thread; i < qs_part_count(job, weight); i += QS_THREADS) {
            qs_sample_part(job, weight, i, &now);
            qs_renew_part(qs_kept_part(job, weight, i), &now, renewal);
        }
    }
    if (!qs_leads_block())
        return;
    struct qs_baseline *baseline = &job->header.memory->drift[weight->baseline].baseline;
    baseline->arming = arming;
    for (uint32_t i = 0; i < weight->scales; i++)
        baseline->addresses[i] = (uint32_t)(uintptr_t)qs_tensors_of(job, weight)[1 + i].base;
}
