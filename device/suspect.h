/* Dirt that raises no error: in padding, and in rows that may be either. The first of the latter in
 * a pass is held as the suspect, until an op that knows its rows convicts or clears it. */
#pragma once

#include "draft.h"
#include "origin.h"
#include "publish.h"

/* Dirty padding is normal, so one note stands for all of it. */
QS_INLINE void qs_note_padding(const struct qs_job *job, struct qs_record *record)
{
    job->header.memory->padding_noted = true;
    record->severity = QS_NOTE;
    record->spot.zone = QS_IN_PADDING_ROW;
    qs_publish(job, record);
}

QS_COLD void qs_clear_suspect(const struct qs_job *job)
{
    struct qs_suspect *suspect = &job->header.memory->suspect;
    suspect->site = QS_NO_SITE;
    suspect->record.severity = QS_NOTE;
    if (suspect->armed)
        qs_publish(job, &suspect->record);
}

/* A suspect does not outlive its pass. Called once for each run that begins with one held, before
 * the memory's position moves on. */
QS_INLINE void qs_age_suspect(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_suspect *suspect = &header->memory->suspect;
    bool starts_pass =
        header->position ? header->position <= header->memory->position : qs_opens_pass(job);
    suspect->opens_pass |= suspect->site - header->rejoined_site < header->rejoined_count;
    if (suspect->site == header->site || (starts_pass && !suspect->opens_pass))
        qs_clear_suspect(job);
    else if (header->position && suspect->opens_pass)
        suspect->place = 1;
    if (header->position)
        suspect->opens_pass = false;
}

/* `record` is of the operand `index`. */
QS_COLD void qs_hold_suspect(const struct qs_job *job, uint32_t index,
                             const struct qs_record *record, bool armed)
{
    const struct qs_job_header *header = &job->header;
    struct qs_suspect *suspect = &header->memory->suspect;
    uint64_t width = qs_row_width(&job->operands[index], header->row_count);
    bool awaits_labels = width && qs_keeps_batch_order(job) && !qs_batch_is_current(job);
    uint64_t rows = awaits_labels ? header->row_count : 0;
    uint64_t row = rows ? record->spot.first / width % rows : 0;
    /* Padding comes last, so a lower row is likelier to be live. */
    if (suspect->site && !(rows && rows == suspect->rows && row < suspect->row))
        return;
    suspect->site = header->site;
    suspect->place = qs_place(job);
    suspect->row = row;
    suspect->rows = rows;
    suspect->explained = (record->verdict != QS_CREATED || header->quantizes) &&
                         header->memory->batch.padding_is_dirty;
    suspect->opens_pass = qs_opens_pass(job);
    suspect->armed = armed;
    suspect->record = *record;
}

QS_INLINE bool qs_knows_its_rows(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    if (qs_writes_cache(&header->rows))
        return true;
    QS_FOR_OPERANDS (i, (header->read | header->written) & ~header->constants) {
        if (qs_elements_from(&job->operands[i].shape, 0) > 1)
            return header->memory->batch.ever && qs_is_certain(job, i);
    }
    return false;
}

/* Returns whether the suspect was reported as an error. It is then the origin. */
QS_COLD bool qs_try_suspect(const struct qs_job *job, bool live_input_is_bad)
{
    const struct qs_job_header *header = &job->header;
    struct qs_memory *memory = header->memory;
    struct qs_suspect *suspect = &memory->suspect;
    if (suspect->site == header->site || !qs_knows_its_rows(job))
        return false;

    bool guilty = live_input_is_bad && suspect->armed && !suspect->explained;
    if (qs_writes_cache(&header->rows) && suspect->rows == header->row_count) {
        guilty = qs_grade_row(job, (int64_t)suspect->row) == QS_COUNTED && qs_is_armed(job);
        if (!guilty && suspect->armed && !memory->padding_noted)
            qs_note_padding(job, &suspect->record);
        suspect->armed = false;
    }
    if (!guilty) {
        qs_clear_suspect(job);
        return false;
    }
    qs_set_origin(memory, suspect->site, suspect->site, suspect->place, false);
    suspect->site = QS_NO_SITE;
    suspect->record.call = header->call;
    return qs_publish(job, &suspect->record);
}
