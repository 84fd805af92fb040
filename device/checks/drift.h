/* Holds weights and their scales to what they were before they changed. A change that looks like an
 * update becomes the new baseline. Any other is an error once it has lasted, since an update may
 * arrive tensor by tensor. */
#pragma once

#include "device/checks/drift/weight.h"

/* In live runs. A change takes a few more to be seen and to settle. */
enum { QS_DRIFT_PATIENCE = 32 };

/* After so many changes, as in training, the baseline is too old to tell anything. */
enum { QS_MOST_CHANGES = 16 };

/* Rows are output channels, and `count` is of bands of them. */
struct qs_drift_payload {
    float ratio, scale_ratio;
    uint32_t bands;
    uint32_t first_row, last_row;
    uint16_t first_expert, last_expert, source, stack;
};

/* Tells each time of being armed from the others. 0 while the run is not armed. */
QS_INLINE uint32_t qs_arming_number(const struct qs_job *job)
{
    struct qs_mailbox *mailbox = job->header.mailbox;
    return qs_is_armed(job) ? QS_SHARED(mailbox->commands) - QS_SHARED(mailbox->resets) + 1 : 0;
}

/* Returns whether the wait for the rest of an update is over. A plain fault may last through
 * further updates, but what may be no fault must stay as it is. One thread runs this. */
QS_INLINE bool qs_has_lasted(const struct qs_job *job, const struct qs_drift_finding *finding)
{
    struct qs_watch *watch = qs_watch_of(job);
    uint16_t suspicion =
        (uint16_t)(finding->drift >= QS_CODES_NUDGED
                       ? watch->fingerprint
                       : finding->first << 5 | finding->weight << 4 | finding->drift << 1);
    if (watch->wait && watch->suspicion == suspicion)
        return watch->wait == 1;
    watch->suspicion = suspicion;
    watch->wait = QS_DRIFT_PATIENCE + 1;
    watch->since_step = (uint32_t)job->header.memory->counters[QS_STEPS];
    return false;
}

/* Whether a step, which is 0 for none, came in the wait or at most `lead` steps before it. */
QS_INLINE bool qs_came_with_change(const struct qs_job *job, uint32_t step, uint32_t lead)
{
    return step && (int32_t)(step + lead - qs_watch_of(job)->since_step) >= 0;
}

/* An expert's alpha holds the scale of the activations too, and moves when they are calibrated
 * again. Unless the codes are E2M1, that tensor may just as well be the weight's own scale. */
QS_INLINE bool qs_follows_calibration(const struct qs_job *job,
                                      const struct qs_drift_finding *finding)
{
    const struct qs_watched_weight *weight = &job->header.watched.weights[finding->weight];
    const struct qs_matrices *codes = qs_tensors_of(job, weight);
    /* In a slight jump, the alphas are hard to tell from the other scales. */
    uint32_t alphas = finding->drift == QS_PARTS_JUMPED ? weight->scales : finding->tensor;
    enum qs_drift drift = qs_plain_drift(finding->drift);
    return (drift == QS_JUMPED || drift == QS_SCALES_ALONE) && alphas && codes->stack > 1 &&
           qs_scales_in_matrix(&codes[alphas]) == 1 &&
           (codes->format == QS_E2M1 || !qs_is_beyond(finding->ratio, 16)) &&
           qs_came_with_change(job, job->header.memory->recalibrated_step,
                               QS_DRIFT_PATIENCE + QS_SETTLING_RUNS + QS_RUNS_PER_WATCH);
}

/* A barrier. Under static scales, codes rightly change alone. A slight change cannot show by itself
 * which kind a scale is, so it counts only if the same update moved another weight's scales. */
QS_INLINE bool qs_is_fault(const struct qs_job *job, const struct qs_drift_finding *finding)
{
    uint32_t slot = QS_NO_SLOT, blocks = QS_FEW_PEAKS;
    bool is_excused = false;
    if (qs_leads_block()) {
        bool is_shared =
            qs_came_with_change(job, job->header.memory->requantized_step, QS_RUNS_PER_WATCH);
        is_excused = finding->drift >=
                         (is_shared || finding->is_large ? QS_HALF_UPDATED : QS_CODES_NUDGED) ||
                     qs_follows_calibration(job, finding);
        blocks = finding->is_large && !is_shared ? QS_MANY_PEAKS : QS_FEW_PEAKS;
        if (qs_plain_drift(finding->drift) == QS_CODES_ALONE)
            slot = job->header.watched.weights[finding->weight].scaled_slots[finding->tensor - 1];
    }
    slot = qs_from_leader(slot);
    blocks = qs_from_leader(blocks);
    return !qs_any_in_block(is_excused) &&
           (slot == QS_NO_SLOT || qs_has_dynamic_scale(&job->operands[slot].scaled, blocks));
}

/* Run by one whole block. Only the leader's `news` is set. */
QS_COLD void qs_drift_run(const struct qs_job *job, uint32_t news)
{
    const struct qs_job_header *header = &job->header;
    struct qs_watch *watch = qs_watch_of(job);
    if (news & QS_WEIGHT_CHANGED) {
        header->scratch->weight_has_changed = true;
        qs_fence();
    }
    if (!qs_any_in_block(news & QS_MUST_COMPARE))
        return;
    uint32_t arming = qs_from_leader(qs_leads_block() ? qs_arming_number(job) : 0);
    struct qs_drift_finding finding;
    finding.drift = QS_NO_DRIFT;
    uint32_t sound = 0, flawed = 0;
    QS_ROLLED
    for (uint32_t i = 0; arming && i < header->watched.weight_count; i++) {
        const struct qs_watched_weight *weight = &header->watched.weights[i];
        uint32_t taken_under = header->memory->drift[weight->baseline].baseline.arming;
        if (qs_any_in_block(taken_under != arming)) {
            qs_renew_baseline(job, weight, QS_START_ANEW, arming);
            continue;
        }
        struct qs_drift_finding own;
        memset(&own, 0, sizeof own);
        own.drift = QS_NO_DRIFT;
        if (qs_any_in_block(watch->changes <= QS_MOST_CHANGES))
            qs_compare_weight(job, weight, &own);
        /* Half of one update and half of the next may look like a whole one. */
        if (qs_leads_block() && (watch->wait || watch->changes > QS_MOST_CHANGES))
            own.drift = (uint8_t)qs_least(own.drift, QS_HALF_UPDATED);
        own.weight = (uint8_t)i;
        if (own.drift < finding.drift)
            finding = own;
        if (qs_any_in_block(own.drift != QS_NO_DRIFT))
            flawed |= 1U << i;
        else
            sound |= 1U << i;
    }

    bool has_lasted = flawed && qs_any_in_block(qs_leads_block() && qs_has_lasted(job, &finding));
    bool is_fault = has_lasted && qs_is_fault(job, &finding);
    QS_FOR_OPERANDS (i, sound | (has_lasted ? flawed : 0))
        qs_renew_baseline(job, &header->watched.weights[i],
                          is_fault && flawed >> i & 1 ? QS_MARK_REPORTED : QS_ACCEPT, arming);
    if (!qs_leads_block())
        return;
    if (!flawed || has_lasted)
        watch->wait = watch->changes = 0;
    if (is_fault)
        watch->finding = finding;
    header->scratch->has_drifted = is_fault;
    /* A run that is not armed uses up the site's turn, and leaves no baseline to trust. */
    for (uint32_t i = 0; !arming && i < header->watched.weight_count; i++)
        header->memory->drift[header->watched.weights[i].baseline].baseline.arming = 0;
    if (!arming && qs_is_due(job, (uint32_t)QS_SHARED(qs_site(job)->runs)))
        header->scratch->was_due = true;
    if (arming && header->watched.weight_count)
        qs_count_completed(job, QS_CHECK_DRIFT);
    watch->commands = arming ? (uint16_t)(qs_commands(job) + 1) : 0;
    qs_fence();
}

/* The index of a part's first element, in an operand of this shape that has the weight's stack. */
QS_INLINE uint64_t qs_index_of_part(const struct qs_shape *shape, uint32_t stack, uint32_t matrix)
{
    uint64_t elements = qs_elements_from(shape, 0);
    return elements % stack ? 0 : elements / stack * matrix;
}

/* Packed weights have no slot in the job, so a weight is described from its matrices. */
QS_INLINE void qs_mark_weight(const struct qs_job *job, const struct qs_watched_weight *weight,
                              struct qs_element_location *element)
{
    const struct qs_matrices *codes = qs_tensors_of(job, weight);
    struct qs_label label = {weight->name, QS_WEIGHT, codes->format};
    struct qs_shape shape = {{codes->stack}, (uint8_t)(codes->stack > 1 ? 3 : 2), QS_NO_AXIS};
    element->label = label;
    element->shape = shape;
    element->shape.extent[shape.rank - 2] = weight->is_swapped ? codes->columns : codes->rows;
    element->shape.extent[shape.rank - 1] = weight->is_swapped ? codes->rows : codes->columns;
}

/* Returns whether there is an error. One thread runs this, after the other checks have reported. */
QS_COLD bool qs_report_drift(const struct qs_job *job)
{
    const struct qs_watch *watch = qs_watch_of(job);
    const struct qs_drift_finding finding = watch->finding;
    const struct qs_watched_weight *weight = &job->header.watched.weights[finding.weight];
    uint32_t stack = qs_tensors_of(job, weight)->stack, bands = weight->bands;
    job->header.scratch->has_drifted = false;
    if (watch->is_explained)
        return false;

    struct qs_record record;
    qs_begin_record(job, finding.tensor ? weight->scale_slots[finding.tensor - 1] : 0, 0, &record);
    if (!finding.tensor)
        qs_mark_weight(job, weight, &record.element);
    record.element.first = qs_index_of_part(&record.element.shape, stack, finding.first / bands);
    record.check = QS_CHECK_DRIFT;
    record.kind = QS_FOUND_WEIGHT_DRIFT;
    record.detail = (uint8_t)qs_plain_drift(finding.drift);
    record.count = finding.count;
    record.is_constant = true;
    struct qs_drift_payload payload = {
        finding.ratio,
        finding.scale_ratio,
        stack * bands,
        (uint32_t)((uint64_t)weight->channels * (finding.first % bands) / bands),
        (uint32_t)qs_divide_up((uint64_t)weight->channels * (finding.last % bands + 1), bands) - 1,
        (uint16_t)(finding.first / bands),
        (uint16_t)(finding.last / bands),
        finding.source,
        (uint16_t)stack};
    memcpy(record.values, &payload, sizeof payload);
    return qs_publish(job, &record);
}
