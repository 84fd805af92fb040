/* Checks the values of a call's scales, each against its data. That is too slow for every run, so
 * the scan's blocks do it when it is due, when the weight is new, or when a scale looks odd. Its
 * arguments are a slot's `scaled`, and its tally has the same number. */
#pragma once

#include "device/checks/scales/bands.h"
#include "device/checks/scales/indices.h"
#include "device/checks/scales/saturation.h"
#include "device/checks/scales/shards.h"
#include "device/checks/scales/values.h"
#include "device/common/stats.h"

/* From this share of subnormal codes on, the error is over twice the format's usual one. */
enum { QS_TINY_PERCENT = 90, QS_FEWEST_TINY = 64 };

/* `value` is the least scale, the count of zeros for underflow, or the largest index that is
 * outside its scales. A record's `detail` is the enum qs_flaw. */
struct qs_scales_payload {
    double value, among, ratio, peak;
};

/* Whether some zero or subnormal scales are normal here, so that only their share can be a fault.
 */
QS_INLINE bool qs_may_underflow(const struct qs_job *job, const struct qs_scaled_tensor *scaled)
{
    return !qs_is_written_scale(job, scaled) &&
           (qs_is_narrow_scale((enum qs_format)scaled->scales.format) ||
            !(scaled->flags & QS_PER_MATRIX || qs_is_constant_scale(job, scaled)));
}

/* Where any zero over data is an error, or the quantizer was checked, bands would add nothing.
 * Permuted rows may be unwritten. */
QS_INLINE bool qs_needs_bands(const struct qs_job *job, const struct qs_scaled_tensor *scaled)
{
    return scaled->data.base && !(scaled->flags & (QS_UNDERFLOW_SEEN | QS_MAY_BE_SHARDED)) &&
           (scaled->flags & QS_IS_REPACKED || qs_may_underflow(job, scaled)) &&
           (qs_is_constant_scale(job, scaled) || job->header.rows.source != QS_ROWS_PERMUTED);
}

/* The work is shared among all the blocks that come. A job takes the scales that it scans. */
QS_COLD void qs_scales_run(const struct qs_job *job, bool weight_is_new)
{
    const struct qs_job_header *header = &job->header;
    QS_FOR_OPERANDS (i, header->scaled_tensors) {
        const struct qs_scaled_tensor *scaled = &job->operands[i].scaled;
        uint32_t flags = scaled->flags;
        if (!header->follows_op && header->opens == qs_is_written_scale(job, scaled))
            continue;
        if (qs_leads_block())
            qs_or32(&header->scratch->pending, 1U << i);
        if (scaled->order == QS_BY_INDICES) {
            qs_check_indices(job, i);
            continue;
        }
        if (!(flags & QS_IS_REPACKED) && qs_check_scales(job, i) && flags & QS_COUNTS_CODES)
            qs_check_codes(job, i);
        if (flags & QS_MAY_BE_SHARDED)
            qs_check_shards(job, i, weight_is_new);
        if (qs_needs_bands(job, scaled))
            qs_check_bands(job, i);
    }
    qs_fence();
    qs_wait_for_block();
}

QS_INLINE bool qs_is_live(const struct qs_job *job, uint32_t index)
{
    bool is_written = job->operands[index].label.role == QS_OUTPUT_SCALE;
    return (is_written ? qs_is_surely_written(job, index) : qs_is_certain(job, index)) &&
           qs_is_armed(job) && !(qs_batch_is_current(job) && !job->header.pass->batch.live_rows);
}

QS_COLD void qs_begin_flaw(const struct qs_job *job, uint32_t index, enum qs_flaw flaw,
                           struct qs_record *record)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    const struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    qs_begin_record(job, flaw < QS_SATURATED ? scaled->scale_operand : index,
                    ~tally->first_inverted[flaw], record);
    record->check = QS_CHECK_SCALES;
    record->severity = QS_WARNING;
    record->detail = (uint8_t)flaw;
    record->count = tally->count[flaw];
    QS_PAYLOAD(scales, record)->value = qs_float_of_sort_key(~tally->least_inverted);
    QS_PAYLOAD(scales, record)->among = flaw < QS_SATURATED ? qs_scale_count(scaled) : tally->codes;
}

/* Returns whether there is an error. */
QS_COLD bool qs_report_invalid(const struct qs_job *job, uint32_t index, int last)
{
    bool is_error = false;
    QS_ROLLED
    for (int flaw = 0; flaw <= last; flaw++) {
        if (!QS_TALLY(scales, job, index)->count[flaw])
            continue;
        struct qs_record record;
        qs_begin_flaw(job, index, (enum qs_flaw)flaw, &record);
        record.kind = QS_FOUND_SCALE_INVALID;
        record.severity = QS_ERROR;
        record.is_fatal =
            flaw <= QS_FRACTIONAL && qs_is_asserted(job, &job->operands[index].scaled);
        is_error |= qs_publish(job, &record);
    }
    return is_error;
}

/* Returns whether there is an error. */
QS_COLD bool qs_report_bands(const struct qs_job *job, uint32_t index)
{
    const struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    struct qs_record record;
    qs_begin_flaw(job, index, QS_VANISHED, &record);
    record.kind = QS_FOUND_SCALE_INVALID;
    record.severity = QS_ERROR;
    record.count = qs_most(tally->in_zeroed_bands[0], tally->in_zeroed_bands[1]);
    record.element.first = ~tally->band_inverted;
    QS_PAYLOAD(scales, &record)->value = 0;
    return qs_publish(job, &record);
}

/* Returns whether there is an error. The record's element is the scale, with no place in it. */
QS_COLD bool qs_report_indices(const struct qs_job *job, uint32_t index)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    const struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    struct qs_record record;
    qs_begin_record(job, scaled->scale_operand, 0, &record);
    record.check = QS_CHECK_SCALES;
    record.kind = QS_FOUND_SCALE_SHAPE;
    record.count = tally->count[QS_STRAY];
    QS_PAYLOAD(scales, &record)->value = (int32_t)tally->largest;
    QS_PAYLOAD(scales, &record)->among = scaled->rows * scaled->columns;
    if (!record.count)
        return false;
    /* The op is an origin on each run, so the next one must come here too. */
    qs_site(job)->scan_whole = true;
    return qs_publish(job, &record);
}

QS_COLD void qs_report_underflow(const struct qs_job *job, uint32_t index)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    const struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    uint64_t count = (uint64_t)tally->count[QS_VANISHED] + tally->count[QS_SUBNORMAL];
    uint64_t among = qs_scale_count(scaled);
    if (!qs_is_constant_scale(job, scaled))
        among = qs_share_in_play(job, scaled->scale_operand, among);
    if (!qs_may_underflow(job, scaled) || scaled->flags & QS_UNDERFLOW_SEEN ||
        !qs_is_much_underflow(count, among))
        return;
    struct qs_record record;
    qs_begin_flaw(job, index, QS_SUBNORMAL, &record);
    record.kind = QS_FOUND_SCALE_UNDERFLOW;
    record.count = count;
    record.element.first =
        ~qs_most(tally->first_inverted[QS_VANISHED], tally->first_inverted[QS_SUBNORMAL]);
    QS_PAYLOAD(scales, &record)->value = tally->count[QS_VANISHED];
    QS_PAYLOAD(scales, &record)->among = (double)(among > count ? among : count);
    qs_publish(job, &record);
}

QS_COLD void qs_report_shards(const struct qs_job *job, uint32_t index)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    const struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    qs_site(job)->shards_fingerprint = tally->fingerprint;
    if (!tally->count[QS_STALE])
        return;
    uint32_t matrix = ~(uint32_t)(tally->stale_peak >> 32);
    float gate = qs_shard_scale(scaled, matrix, 0), up = qs_shard_scale(scaled, matrix, 1);
    struct qs_record record;
    qs_begin_flaw(job, index, QS_STALE, &record);
    record.kind = QS_FOUND_SCALE_STALE;
    record.element.first =
        qs_scale_index(job, scaled, qs_shard_scale_number(scaled, matrix, up < gate));
    QS_PAYLOAD(scales, &record)->among = qs_matrices(scaled);
    QS_PAYLOAD(scales, &record)->ratio = qs_scale_ratio(gate, up);
    QS_PAYLOAD(scales, &record)->peak = qs_float_of_bits((uint32_t)tally->stale_peak);
    qs_publish(job, &record);
}

/* No rule says that the scale is static, but one that has changed since the last scale check is
 * not. Under a dynamic scale one outlier makes the codes tiny, so that takes two checks. */
QS_COLD void qs_report_codes(const struct qs_job *job, uint32_t index)
{
    const struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    struct qs_site_memory *site = qs_site(job);
    bool is_dynamic = site->input_scale && site->input_scale != tally->largest;
    bool is_tiny = site->input_scale && tally->count[QS_TINY] >= QS_FEWEST_TINY &&
                   100 * tally->count[QS_TINY] >= QS_TINY_PERCENT * tally->codes;
    site->input_scale = tally->largest;
    if (is_dynamic || !(tally->count[QS_SATURATED] || is_tiny) || !qs_is_live(job, index))
        return;
    struct qs_record record;
    qs_begin_flaw(job, index, tally->count[QS_SATURATED] ? QS_SATURATED : QS_TINY, &record);
    record.kind = QS_FOUND_CLIPPING;
    qs_publish(job, &record);
}

/* A cache's scales are measured as they are applied. A checkpoint holds input scales, so those are
 * followed, but for block scales. */
QS_INLINE void qs_measure_scales(const struct qs_job *job, uint32_t operand, bool is_static,
                                 float least, float largest)
{
    const struct qs_label label = job->operands[operand].label;
    bool is_input = label.role == QS_INPUT_SCALE;
    if (label.role < QS_Q_SCALE && !(is_input && is_static))
        qs_measure_once(job, operand, label, is_static, QS_LEAST_AND_LARGEST, least, largest);
    if (!is_input || !(is_static || (job->header.weights && label.format == QS_FP32)))
        return;
    uint32_t number = 0;
    QS_ROLLED
    for (uint32_t i = 0; i < operand; i++)
        number += job->operands[i].label.role == QS_INPUT_SCALE;
    if (number < QS_FOLLOWED_SCALES)
        qs_follow_input_scale(job, number, label, is_static, least, largest);
}

/* Returns whether there is an error. */
QS_COLD bool qs_report_scaled_tensor(const struct qs_job *job, uint32_t index)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    const struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    bool is_constant = qs_is_constant_scale(job, scaled);
    /* A "weight" that changes from run to run is an activation. */
    bool counts_unarmed =
        is_constant && !job->header.warms_up && !qs_is_this_run(job, qs_site(job)->changed_run);
    bool counts =
        counts_unarmed || (is_constant ? qs_is_armed(job) : qs_is_live(job, scaled->scale_operand));
    if (scaled->order == QS_BY_INDICES)
        return counts && qs_report_indices(job, index);
    if (qs_is_asserted(job, scaled) && (tally->count[QS_NEGATIVE] || tally->count[QS_FRACTIONAL]))
        return qs_report_invalid(job, index, QS_FRACTIONAL);
    if (!counts || !(tally->largest || scaled->flags & QS_IS_REPACKED)) {
        if (scaled->flags & QS_MAY_BE_SHARDED)
            qs_site(job)->shards_fingerprint = 0;
        return false;
    }
    if (tally->largest && !qs_is_written_scale(job, scaled))
        qs_measure_scales(job, scaled->scale_operand, is_constant,
                          qs_float_of_sort_key(~tally->least_inverted),
                          qs_float_of_sort_key(tally->largest));
    if (qs_report_invalid(job, index, qs_may_underflow(job, scaled) ? QS_FRACTIONAL : QS_SUBNORMAL))
        return true;
    /* Among many subnormal E4M3 scales, a band of zeros is only the quietest part. */
    bool underflows = scaled->scales.format == QS_E4M3 &&
                      qs_is_much_underflow(tally->count[QS_SUBNORMAL], qs_scale_count(scaled));
    if ((tally->in_zeroed_bands[0] || tally->in_zeroed_bands[1]) && !underflows)
        return qs_report_bands(job, index);
    qs_report_underflow(job, index);
    if (scaled->flags & QS_MAY_BE_SHARDED)
        qs_report_shards(job, index);
    if (scaled->flags & QS_COUNTS_CODES)
        qs_report_codes(job, index);
    return false;
}

QS_INLINE bool qs_scales_report(const struct qs_job *job, uint32_t index,
                                struct qs_scales_tally *tally)
{
    (void)tally;
    bool is_error = qs_report_scaled_tensor(job, index);
    /* Zeros in padding would otherwise bring on this check at every run. */
    job->header.scratch->met_odd_scale &= !is_error;
    qs_site(job)->tolerates_odd_scales = job->header.scratch->met_odd_scale;
    return is_error;
}
