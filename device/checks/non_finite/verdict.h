/* Turns a call's counts of NaN and infinity into findings: which operands are faults, and which
 * only follow from an earlier one. One thread runs all of this. */
#pragma once

#include "device/checks/non_finite/parameters.h"
#include "device/checks/non_finite/pending.h"
#include "device/checks/non_finite/repeats.h"

/* The operands that have non-finite values in QS_COUNTED rows, by what they are to the op. */
struct qs_bad_operands {
    uint32_t constants, inputs, outputs;
    uint32_t certain; /* those whose bad values are known to be live */
    uint32_t origin;  /* the site that it follows from */
    bool armed;
    bool outputs_clean; /* they were scanned, and are */
    bool is_error;
};

/* As in an offloader's buffer, which holds another layer's weight on each run, or with an
 * activation in the weight's place. */
QS_INLINE bool qs_weight_keeps_changing(const struct qs_job *job)
{
    return qs_site(job)->weight_is_volatile && qs_is_this_run(job, qs_site(job)->changed_run);
}

QS_INLINE void qs_publish_operand(const struct qs_job *job, uint32_t index, enum qs_verdict verdict,
                                  uint32_t follows, struct qs_bad_operands *verdicts)
{
    struct qs_record record;
    for (int found = QS_NAN; found <= QS_INF; found++) {
        if (!job->header.scratch->of[index].tallies[QS_COUNTED].count[found])
            continue;
        qs_fill_record(job, index, QS_COUNTED, (enum qs_class)found, &record);
        record.verdict = (uint8_t)verdict;
        record.follows = follows;
        record.is_constant = verdicts->constants >> index & 1 && !qs_weight_keeps_changing(job);
        if (job->header.written >> index & 1)
            qs_mark_suspect(job, &record.suspect);
        verdicts->is_error |= qs_publish(job, &record);
    }
}

QS_INLINE enum qs_verdict qs_verdict_of(const struct qs_job *job, const struct qs_bad_operands *bad,
                                        uint32_t inputs)
{
    const struct qs_job_header *header = &job->header;
    if (bad->outputs & header->caches)
        return QS_STORED;
    if (!inputs)
        return header->receives ? QS_ARRIVED : QS_CREATED;
    bool converts = header->quantizes || (header->written & header->caches);
    return converts && bad->outputs_clean ? QS_ERASED : QS_ARRIVED;
}

/* Whether bad activations here come from this site's own weight, on this run or the last. */
QS_INLINE bool qs_is_from_own_weight(const struct qs_job *job, const struct qs_bad_operands *bad)
{
    if (!(bad->inputs & bad->certain))
        return bad->constants != 0;
    return qs_is_this_run(job, qs_site(job)->weight_origin_run) &&
           (bad->constants || job->header.pass->origin.fed_back);
}

/* Activations that are live, in a run that is armed. */
QS_COLD void qs_report_live(const struct qs_job *job, struct qs_bad_operands *bad)
{
    const struct qs_job_header *header = &job->header;
    struct qs_site_memory *site = qs_site(job);
    uint32_t inputs = bad->inputs & bad->certain;
    uint32_t index = qs_leading_operand(job, inputs ? inputs : bad->outputs & bad->certain);
    enum qs_verdict verdict = qs_verdict_of(job, bad, inputs);
    bool follows_itself = !bad->origin && qs_is_from_own_weight(job, bad);
    qs_publish_operand(job, index, verdict, follows_itself ? header->site : bad->origin, bad);

    if (qs_writes_cache(&header->rows) && verdict != QS_ERASED) {
        index =
            verdict == QS_STORED ? qs_leading_operand(job, bad->outputs & header->caches) : index;
        site->stored_slot = (uint32_t)qs_slot_at(
            job, index, qs_first_index(&header->scratch->of[index].tallies[QS_COUNTED]));
        site->stored_by = site->ever_stored_by = bad->origin ? bad->origin : header->site;
        site->stored_resets = QS_SHARED(header->mailbox->resets);
    }
}

/* Activations in a run that is not armed, or in rows that may be padding. */
QS_COLD void qs_report_unclassed(const struct qs_job *job, struct qs_bad_operands *bad)
{
    const struct qs_job_header *header = &job->header;
    struct qs_record record;
    uint32_t leading = bad->inputs & header->weights ? bad->inputs & header->weights
                       : bad->inputs                 ? bad->inputs
                                                     : bad->outputs;
    uint32_t index = qs_fill_first_record(job, leading, QS_COUNTED, &record);
    record.verdict = (uint8_t)qs_verdict_of(job, bad, bad->inputs);
    record.is_constant = false;
    if (header->loading && !header->in_graph && bad->inputs) {
        record.loading = header->loading;
        qs_publish(job, &record);
        record.loading = 0;
    }
    qs_count(job, bad->armed ? QS_UNCLASSED_RUNS : QS_UNARMED_RUNS);
    header->memory->has_garbage |= !bad->armed;
    record.element.zone = QS_IN_UNKNOWN_ROW;
    /* The KV write that arms the run comes after the first ops of its pass. */
    if (!bad->origin && !bad->constants && (!bad->certain || !header->memory->has_labels))
        qs_hold_suspect(job, index, &record, bad->armed);
}

QS_INLINE struct qs_bad_operands qs_classify_nonfinite(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_site_memory *site = qs_site(job);
    uint32_t counted = qs_nonfinite_operands(header->scratch, QS_COUNTED);
    struct qs_bad_operands bad = {
        0, 0, 0, 0, QS_NO_SITE, false, header->written && !header->reported_early, false};
    if (!counted)
        return bad;
    bad.armed = qs_is_armed(job);
    /* A "weight" that has just changed may be an activation in its place, with the garbage of a
     * dummy run or the NaN of an earlier op. */
    bool may_be_activation =
        qs_is_this_run(job, site->changed_run) &&
        (!bad.armed || (qs_batch_is_current(job) && !header->pass->batch.live_rows) ||
         (site->weight_is_volatile && header->pass->origin.site));
    bad.constants = counted & header->constants & ~(may_be_activation ? header->weights : 0);
    if (header->warms_up && !bad.armed)
        bad.constants = 0;
    bad.outputs = counted & header->written;
    bad.inputs = counted & ~bad.outputs & ~bad.constants;
    bad.outputs_clean &= !bad.outputs;
    QS_FOR_OPERANDS (i, bad.inputs | bad.outputs)
        bad.certain |= (uint32_t)qs_is_certain(job, i) << i;
    /* While it is not known whether such a weight is one, the op is not blamed for its output. */
    if (bad.inputs & header->weights & ~bad.certain)
        bad.certain &= ~bad.outputs;

    qs_note_nonfinite_run(job);
    site->scan_whole = counted & header->sampled;
    qs_note_bad_weights(job, bad.constants & header->sampled);
    return bad;
}

/* Whether earlier NaN can have reached the op, though all that was scanned going in is finite. A
 * rule may leave inputs out, such as FP4 data and the block scales of experts. */
QS_INLINE bool qs_may_have_unseen_nan(const struct qs_job *job, bool is_live)
{
    const struct qs_job_header *header = &job->header;
    bool scans_data = false;
    QS_FOR_OPERANDS (i, header->read & ~header->constants)
        scans_data |= job->operands[i].label.role == QS_INPUT;
    return !header->pass->origin.has_clean_op && !(is_live && scans_data);
}

/* The origin of a NaN that the cache's writer has stored since the last reset, if any. The writer
 * remembers only its last such slot, and a sample may come upon any of the others. */
QS_INLINE uint32_t qs_stored_by(const struct qs_job *job, bool is_sampled)
{
    const struct qs_site_memory *writer = &job->header.memory->sites[job->header.writer];
    if (writer->stored_resets != QS_SHARED(job->header.mailbox->resets))
        return QS_NO_SITE;
    return is_sampled ? writer->ever_stored_by : writer->stored_by;
}

/* Returns whether there is an error. */
QS_COLD bool qs_report_counted(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_pass *pass = header->pass;
    bool was_clean = qs_site(job)->last_nonfinite_run != (uint32_t)qs_site(job)->runs;
    struct qs_bad_operands bad = qs_classify_nonfinite(job);
    bool is_live = bad.armed && bad.certain;
    QS_FOR_OPERANDS (i, bad.constants)
        qs_publish_operand(job, i, QS_ARRIVED, QS_NO_SITE, &bad);
    if (header->scratch->blames_parameter && !bad.constants) {
        /* What was held in front of the op may have come from the same parameter. */
        pass->suspect.site = QS_NO_SITE;
        bad.is_error |= qs_blame_parameter(job);
    }
    if (pass->suspect.site)
        bad.is_error |= qs_resolve_suspect(job, is_live && (bad.inputs & bad.certain));
    bool reads_nan =
        (header->scratch->reads_stored_nan && (qs_reads_cache(&header->rows) || bad.outputs)) ||
        (bad.inputs & header->caches);
    if (!bad.constants && !bad.inputs && !bad.outputs && !reads_nan)
        return bad.is_error;

    if (bad.inputs && header->joins_passes)
        qs_adopt_origin(job);
    if (bad.inputs || bad.constants || reads_nan || qs_may_have_unseen_nan(job, is_live))
        bad.origin = qs_origin_covering(job);
    if (bad.origin)
        qs_origin_note_bad_run(job);
    qs_note_consequence(job, bad.origin && bad.armed && !bad.constants && bad.inputs & header->read,
                        is_live ? QS_FOLDED : QS_UNCLASSED_RUNS);
    bool gathers_nan = bad.inputs && !header->caches && header->writer;
    uint32_t stored_by = reads_nan || gathers_nan ? qs_stored_by(job, !bad.outputs) : QS_NO_SITE;
    if (!bad.origin && stored_by) {
        bad.origin = stored_by;
        qs_set_origin(job, header->site, stored_by, qs_place(job), false);
    }
    /* Layers that share a buffer for their weights share a site, so its last run is upstream. */
    if (!bad.origin && bad.inputs && qs_weight_keeps_changing(job) &&
        qs_is_this_run(job, qs_site(job)->weight_origin_run)) {
        bad.origin = header->site;
        qs_set_origin(job, header->site, header->site, qs_place(job), true);
    }
    if (!bad.origin && !bad.inputs && header->scratch->misreads_scales)
        bad.origin = header->site;
    if (is_live)
        qs_report_live(job, &bad);
    else if (bad.inputs || bad.outputs)
        qs_report_unclassed(job, &bad);
    /* With no output scanned, a bad weight first shows in the next op, and a large one's turn may
     * be hundreds of runs away. */
    if (!bad.origin && is_live && bad.inputs && pass->last_clean && was_clean && !header->written)
        header->memory->sites[pass->last_clean].scan_whole = true;
    /* A bad weight that left the output clean, like an expert that got no token, explains nothing
     * downstream. */
    if (!bad.origin && (is_live || (bad.constants && !bad.outputs_clean)))
        qs_set_origin(job, header->site, header->site, qs_place(job), bad.constants);
    pass->origin.has_spread |=
        (bad.inputs || bad.outputs) && pass->origin.site && (bad.origin || is_live);
    return bad.is_error;
}

QS_COLD void qs_report_padding(const struct qs_job *job, uint32_t bad)
{
    struct qs_memory *memory = job->header.memory;
    struct qs_pass *pass = job->header.pass;
    pass->batch.padding_is_nonfinite = memory->has_garbage = true;
    if (memory->padding_noted || !qs_is_armed(job))
        return;
    struct qs_record record;
    uint32_t inputs = bad & job->header.read;
    qs_fill_first_record(job, inputs ? inputs : bad, QS_PADDING, &record);
    record.verdict = inputs ? QS_ARRIVED : QS_CREATED;
    qs_note_padding(job, &record);
}

/* Attention kernels load block 0 in place of missing pages, so NaN there can reach any sequence. */
QS_COLD void qs_report_null_slot(const struct qs_job *job, uint32_t bad)
{
    const struct qs_job_header *header = &job->header;
    struct qs_record record;
    uint32_t inputs = bad & header->read;
    qs_fill_first_record(job, inputs ? inputs : bad, QS_NULL_SLOT, &record);
    record.severity = QS_WARNING;
    record.verdict = bad & header->caches ? QS_STORED : inputs ? QS_ARRIVED : QS_CREATED;
    qs_publish(job, &record);
}
