/* From a quantizer to the GEMM that reads its codes. The quantizer leaves a testimony, and the GEMM
 * must decode the same codes with the same scales. */
#pragma once

#include "device/common/layouts.h"
#include "device/common/scale_access.h"

/* A scale may have passed through BF16 on the way. */
#define QS_SAME_SCALE 0.01F

QS_INLINE struct qs_testimony *qs_testimony_of(const struct qs_job *job, uint32_t site)
{
    return &job->header.memory->testimonies[site % QS_TESTIMONIES];
}

/* A block scale's global one is left out: a consumer gets that folded into the weight's. */
QS_INLINE struct qs_witness qs_call_witness(const struct qs_job *job, uint32_t index,
                                            uint32_t number)
{
    const struct qs_comparison *comparison = &job->operands[index].comparison;
    const struct qs_encoding *encoding = &job->operands[index + 1].encoding;
    uint64_t random = qs_mix(qs_mix(qs_this_run(job), 0), qs_mix(number, 1));
    struct qs_witness witness = {(uint32_t)random % comparison->rows,
                                 (uint32_t)(random >> 32) % comparison->columns, 0, 0};
    struct qs_block block = {witness.row, witness.column / comparison->block, 0, -1};
    struct qs_grader grader = qs_grader_for(job, index);
    witness.code =
        qs_code_in_row(&encoding->result, qs_grid_row(&encoding->result, block), witness.column);
    float value = qs_decode((enum qs_format)encoding->result.format, witness.code);
    float scale = encoding->scales.base
                      ? qs_decode((enum qs_format)encoding->scales.format,
                                  qs_block_scale_code(&encoding->scales, block))
                      : (float)qs_global_factor(comparison, qs_global_of(comparison, 0));
    if (value != 0 && qs_is_finite(value * scale) && scale > 0 &&
        qs_grade_index(job, &grader, qs_block_index(comparison, block)) == QS_COUNTED)
        witness.scale = scale;
    return witness;
}

/* Run by one whole block. */
QS_COLD void qs_testify(const struct qs_job *job, uint32_t index)
{
    struct qs_testimony *testimony = qs_testimony_of(job, job->header.site);
    QS_FOR_LANES (lane)
        if (lane < QS_WITNESSES)
            testimony->witnesses[lane] = qs_call_witness(job, index, lane);
    if (qs_leads_block()) {
        testimony->site = job->header.site;
        testimony->run = qs_this_run(job);
    }
}

QS_INLINE bool qs_has_testimony(const struct qs_job *job)
{
    uint32_t producer = job->header.handover.producer;
    const struct qs_testimony *testimony = qs_testimony_of(job, producer);
    return QS_SHARED(testimony->site) == producer &&
           QS_SHARED(testimony->run) == QS_SHARED(job->header.memory->sites[producer].runs);
}

QS_INLINE bool qs_is_same_scale(float one, float other)
{
    return qs_magnitude(one - other) <= QS_SAME_SCALE * qs_magnitude(other);
}

enum qs_hearing { QS_AGREES, QS_OTHER_SCALE, QS_OTHER_CODES };

/* Gives the scale that the consumer has for the witness. */
QS_INLINE enum qs_hearing qs_hear(const struct qs_pairing *pairing, struct qs_witness witness,
                                  float *scale)
{
    if (witness.row >= pairing->rows || witness.column >= pairing->columns ||
        witness.code !=
            qs_code_in_row(&pairing->data, qs_row_at(&pairing->data, witness.row), witness.column))
        return QS_OTHER_CODES;
    *scale = qs_scale_numbered(pairing, qs_scale_number(pairing, witness.row, witness.column));
    /* A scale that is not finite is the scan's to report. */
    return witness.scale == 0 || !qs_is_finite(*scale) || qs_is_same_scale(*scale, witness.scale)
               ? QS_AGREES
               : QS_OTHER_SCALE;
}

/* Run by one whole block. Returns, to every lane, whether the judge is needed. */
QS_COLD bool qs_hear_witnesses(const struct qs_job *job)
{
    const struct qs_handover *handover = &job->header.handover;
    const struct qs_testimony *testimony = qs_testimony_of(job, handover->producer);
    uint32_t worst = QS_AGREES;
    float scale;
    QS_FOR_LANES (lane)
        if (lane < QS_WITNESSES)
            worst = qs_most(worst, qs_hear(&job->operands[handover->pairing].pairing,
                                           testimony->witnesses[lane], &scale));
    bool is_disputed = qs_max_in_block(worst) == QS_OTHER_SCALE;
    if (is_disputed && qs_leads_block()) {
        job->header.scratch->is_disputed = true;
        qs_fence();
    }
    return is_disputed;
}

/* The rest is the judge's: one lane runs it. */

QS_INLINE bool qs_testimony_fits(const struct qs_job *job, enum qs_fit fit)
{
    const struct qs_handover *handover = &job->header.handover;
    const struct qs_pairing *pairing = &job->operands[handover->pairing].pairing;
    const struct qs_witness *witnesses = qs_testimony_of(job, handover->producer)->witnesses;
    struct qs_scale_buffer buffer = {&pairing->scales, pairing->rows, qs_blocks_across(pairing),
                                     handover->scale_reach};
    QS_ROLLED
    for (int i = 0; i < QS_WITNESSES; i++) {
        struct qs_block block = {witnesses[i].row, witnesses[i].column / pairing->block_columns, 0,
                                 -1};
        uint32_t code;
        if (witnesses[i].scale != 0 &&
            !(qs_scale_if_laid_out(buffer, fit, block, &code) &&
              qs_is_same_scale(qs_decode((enum qs_format)pairing->scales.format, code),
                               witnesses[i].scale)))
            return false;
    }
    return true;
}

/* Fills in the count, the first index and the values. Returns whether one factor explains all. */
QS_INLINE bool qs_sum_up_hearing(const struct qs_job *job, struct qs_record *record, bool *all_ones)
{
    const struct qs_handover *handover = &job->header.handover;
    const struct qs_pairing *pairing = &job->operands[handover->pairing].pairing;
    float factor = 0;
    bool is_one_factor = true;
    QS_ROLLED
    for (int i = 0; i < QS_WITNESSES; i++) {
        struct qs_witness witness = qs_testimony_of(job, handover->producer)->witnesses[i];
        float scale = 0;
        enum qs_hearing hearing = qs_hear(pairing, witness, &scale);
        if (witness.scale == 0 || hearing == QS_OTHER_CODES || !qs_is_finite(scale))
            continue;
        factor = record->values[QS_ERROR_AMONG]++ ? factor : scale / witness.scale;
        is_one_factor &= qs_is_same_scale(scale / witness.scale, factor);
        *all_ones &= scale == 1;
        uint64_t at =
            qs_scale_index(job, pairing, qs_scale_number(pairing, witness.row, witness.column));
        if (hearing == QS_OTHER_SCALE && (!record->count++ || at < record->spot.first)) {
            record->spot.first = at;
            record->values[QS_ERROR_FOUND] = scale;
            record->values[QS_ERROR_EXPECTED] = witness.scale;
        }
    }
    return is_one_factor;
}

/* Returns whether there is an error. */
QS_COLD bool qs_judge_handover(const struct qs_job *job)
{
    const struct qs_handover *handover = &job->header.handover;
    const struct qs_pairing *pairing = &job->operands[handover->pairing].pairing;
    job->header.scratch->is_disputed = false;
    struct qs_record record;
    qs_begin_record(job, pairing->scale_operand, 0, &record);
    bool all_ones = true, is_one_factor = qs_sum_up_hearing(job, &record, &all_ones);
    /* A caller that passes ones applies the scales after the kernel. */
    if (!record.count || all_ones || !qs_is_armed(job))
        return false;

    for (int fit = QS_FIT_COUNT - 1; fit > QS_NONE_FITS; fit--)
        if (!(pairing->flags & QS_PER_MATRIX) && qs_testimony_fits(job, (enum qs_fit)fit))
            record.detail = (uint8_t)fit;
    record.check = QS_CHECK_HANDOVER;
    record.is_constant = false;
    record.values[QS_ERROR_PRODUCER] = handover->producer;
    record.kind = job->header.is_deep ? QS_FOUND_QUANT_ERROR : QS_FOUND_SCALE_SHAPE;
    /* The caller may have moved a factor to the weight's scale, or to after the kernel. */
    if (!record.detail && (is_one_factor || !job->header.is_deep)) {
        record.kind = QS_FOUND_SCALE_STALE;
        record.severity = QS_WARNING;
    }
    return qs_publish(job, &record);
}
