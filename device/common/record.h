/* Describing what a call's tallies hold as a record. One thread runs all of this. */
#pragma once

#include "device/common/cache.h"

QS_INLINE void qs_mark(struct qs_element_location *element, const struct qs_operand *operand,
                       uint64_t first, enum qs_zone zone)
{
    element->label = operand->label;
    element->shape = operand->shape;
    element->first = first;
    element->zone = (uint8_t)zone;
}

QS_INLINE int64_t qs_slot_at(const struct qs_job *job, uint32_t index, uint64_t first)
{
    const struct qs_operand *operand = &job->operands[index];
    if (job->header.caches >> index & 1)
        return qs_slot_of_index(operand, first);
    uint64_t width = qs_row_width(operand, job->header.row_count);
    if (!qs_writes_cache(&job->header.rows) || !width || job->header.constants >> index & 1)
        return -1;
    return qs_slot_of_row(job, (int64_t)(first / width % job->header.row_count));
}

/* An error about one place in one operand. The check adds its kind and its count. */
QS_COLD void qs_begin_record(const struct qs_job *job, uint32_t index, uint64_t first,
                             struct qs_record *record)
{
    const struct qs_job_header *header = &job->header;
    memset(record, 0, sizeof *record);
    qs_mark(&record->element, &job->operands[index], first, QS_IN_LIVE);
    record->site = header->site;
    record->run = qs_this_run(job);
    record->call = header->call;
    record->slot = qs_slot_at(job, index, first);
    record->tactic = header->tactic;
    record->has_tactic = header->has_tactic;
    record->is_constant = header->constants >> index & 1;
    record->is_cache = header->caches >> index & 1;
    record->in_graph = header->in_graph;
}

/* An error about the NaN, or the infinity, in one operand. Its verdict is QS_ARRIVED. */
QS_COLD void qs_fill_record(const struct qs_job *job, uint32_t index, enum qs_row_class row_class,
                            enum qs_class found, struct qs_record *record)
{
    const struct qs_tally *tally = &job->header.scratch->of[index].tallies[row_class];
    qs_begin_record(job, index, ~tally->first_inverted[found], record);
    if (row_class != QS_COUNTED)
        record->element.zone = row_class == QS_PADDING ? QS_IN_PADDING_ROW : QS_IN_NULL_SLOT;
    record->last_clean = job->header.pass->last_clean;
    record->count = tally->count[found];
    if (job->header.written_by_mask >> index & 1)
        QS_PAYLOAD(non_finite, record)->written_by = job->header.written_by;
    if (qs_is_scale((enum qs_role)record->element.label.role))
        record->kind = found == QS_NAN ? QS_FOUND_SCALE_NAN : QS_FOUND_SCALE_INVALID;
    else
        record->kind = found == QS_NAN ? QS_FOUND_NAN : QS_FOUND_INF;
    record->was_clean = record->run > qs_site(job)->nonfinite_runs;
}

/* One operand speaks for several. A bad scale comes first: it spoils its data, and not the other
 * way round. */
QS_INLINE uint32_t qs_leading_operand(const struct qs_job *job, uint32_t bad)
{
    uint32_t leader = QS_MAX_OPERANDS;
    QS_FOR_OPERANDS (i, bad) {
        if (qs_is_scale((enum qs_role)job->operands[i].label.role))
            return i;
        if (leader == QS_MAX_OPERANDS)
            leader = i;
    }
    return leader;
}

/* As qs_fill_record, for the lowest bad index of the leading one of some bad operands. */
QS_INLINE uint32_t qs_fill_first_record(const struct qs_job *job, uint32_t bad,
                                        enum qs_row_class row_class, struct qs_record *record)
{
    uint32_t index = qs_leading_operand(job, bad);
    qs_fill_record(job, index, row_class,
                   qs_first_class(&job->header.scratch->of[index].tallies[row_class]), record);
    return index;
}

QS_INLINE bool qs_mark_first(const struct qs_job *job, uint32_t among, enum qs_row_class row_class,
                             enum qs_zone zone, struct qs_element_location *element)
{
    uint32_t bad = qs_nonfinite_operands(job->header.scratch, row_class) & among;
    if (!bad)
        return false;
    uint32_t index = qs_leading_operand(job, bad);
    qs_mark(element, &job->operands[index],
            qs_first_index(&job->header.scratch->of[index].tallies[row_class]), zone);
    return true;
}

/* Names the non-finite value outside live data that may have leaked into a bad output, if there is
 * any. */
QS_COLD void qs_mark_suspect(const struct qs_job *job, struct qs_element_location *element)
{
    const struct qs_job_header *header = &job->header;
    uint32_t read_caches = qs_reads_cache(&header->rows) ? header->caches : 0;
    if (qs_mark_first(job, read_caches, QS_PADDING, QS_IN_PAGE_TAIL, element) ||
        qs_mark_first(job, read_caches, QS_NULL_SLOT, QS_IN_NULL_PAGE, element) ||
        qs_mark_first(job, header->read & ~header->constants, QS_COUNTED, QS_IN_UNKNOWN_ROW,
                      element) ||
        qs_mark_first(job, header->read, QS_PADDING, QS_IN_PADDING_ROW, element))
        return;
    /* The scan does not note where, and the input may have been overwritten since. */
    uint32_t passed_over = header->scratch->bad_padding & qs_inputs_that_are_gone(header);
    if (passed_over)
        qs_mark(element, &job->operands[qs_leading_operand(job, passed_over)], QS_NO_INDEX,
                QS_IN_PADDING_ROW);
    if (passed_over || !header->scratch->slack_inverted)
        return;
    uint64_t slack = ~header->scratch->slack_inverted;
    const struct qs_operand *operand = &job->operands[slack % QS_MAX_OPERANDS];
    qs_mark(element, operand, slack / QS_MAX_OPERANDS,
            qs_is_scale((enum qs_role)operand->label.role) ? QS_IN_SCALE_PADDING : QS_IN_K_PADDING);
}
