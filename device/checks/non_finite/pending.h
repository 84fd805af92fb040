/* Non-finite values in rows that may be padding. The first in a pass are held as the suspect, until
 * an op that knows its rows confirms or clears them. If none comes, they are an error unless
 * padding can explain them. */
#pragma once

#include "device/checks/non_finite/batch.h"
#include "device/checks/non_finite/origin.h"
#include "device/common/record.h"

/* NaN in padding is normal, so one note stands for all of it. */
QS_INLINE void qs_note_padding(const struct qs_job *job, struct qs_record *record)
{
    job->header.memory->padding_noted = true;
    record->severity = QS_NOTE;
    record->element.zone = QS_IN_PADDING_ROW;
    qs_publish(job, record);
}

QS_COLD void qs_clear_suspect(const struct qs_job *job)
{
    struct qs_suspect *suspect = &job->header.pass->suspect;
    suspect->site = QS_NO_SITE;
    suspect->record.severity = QS_NOTE;
    if (suspect->armed)
        qs_publish(job, &suspect->record);
}

/* The verdict on the suspect if no op that knows its rows comes. In a pass with no KV write only
 * the first row is known to be live, and only if the pass is no dummy run. */
QS_INLINE enum qs_suspect_outcome qs_default_outcome(const struct qs_job *job)
{
    struct qs_memory *memory = job->header.memory;
    struct qs_pass *pass = job->header.pass;
    const struct qs_suspect *suspect = &pass->suspect;
    const struct qs_batch *batch = &pass->batch;
    if (!suspect->site || !suspect->armed)
        return QS_WOULD_BE_NOTE;
    if (suspect->may_open_pass)
        return suspect->explained ? QS_WOULD_BE_NOTE : QS_WOULD_BE_ERROR;
    if (suspect->follows_write)
        return suspect->exceeds_padding ? QS_WOULD_BE_ERROR : QS_WOULD_BE_NOTE;
    bool is_real_pass = batch->serves_unwritten ||
                        (batch->live_rows && (suspect->was_created || !memory->has_garbage));
    if (suspect->rows && suspect->row == 0 && is_real_pass)
        return QS_WOULD_BE_ERROR;
    return batch->writes_due && pass->position != batch->position ? QS_WOULD_BE_GAP
                                                                  : QS_WOULD_BE_NOTE;
}

/* The process may end before another op runs, so the reporter is shown what is still open. */
QS_COLD void qs_publish_default_outcome(const struct qs_job *job)
{
    struct qs_pass *pass = job->header.pass;
    struct qs_mailbox *mailbox = job->header.mailbox;
    bool awaits = pass->awaits_weights.site != QS_NO_SITE;
    const struct qs_record *record = awaits ? &pass->awaits_weights : &pass->suspect.record;
    enum qs_suspect_outcome default_outcome = awaits ? QS_WOULD_BE_ERROR : qs_default_outcome(job);
    if (default_outcome == QS_WOULD_BE_ERROR &&
        qs_site_knows(qs_site_of_record(job, record), qs_key_of_fault(record)))
        default_outcome = QS_WOULD_BE_NOTE;
    if (default_outcome == pass->default_outcome)
        return;
    pass->default_outcome = (uint8_t)default_outcome;
    QS_SHARED(mailbox->default_outcome) = QS_WOULD_BE_NOTE;
    if (default_outcome == QS_WOULD_BE_NOTE)
        return;
    qs_fence_to_host();
    QS_COPY_SHARED(&mailbox->suspect, record);
    qs_fence_to_host();
    QS_SHARED(mailbox->default_outcome) = default_outcome;
}

/* Returns whether it is reported as an error now. */
QS_COLD bool qs_confirm_suspect(const struct qs_job *job)
{
    struct qs_memory *memory = job->header.memory;
    struct qs_pass *pass = job->header.pass;
    struct qs_suspect *suspect = &pass->suspect;
    suspect->site = QS_NO_SITE;
    if (!suspect->weights_unscanned || pass->awaits_weights.site)
        return qs_publish(job, &suspect->record);
    pass->awaits_weights = suspect->record;
    memory->sites[suspect->record.site].scan_whole = true;
    return false;
}

/* For the next run of a site whose error was put off. Returns whether there is an error. */
QS_COLD bool qs_blame_after_weights(const struct qs_job *job, bool weights_are_nonfinite)
{
    struct qs_record *record = &job->header.pass->awaits_weights;
    record->call = job->header.call;
    bool is_error = !weights_are_nonfinite && qs_publish(job, record);
    record->site = QS_NO_SITE;
    return is_error;
}

/* A suspect does not outlive its pass. Called once for each run that begins with one held, before
 * the memory's position moves on. Returns whether there is an error. */
QS_COLD bool qs_age_suspect(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    struct qs_pass *pass = header->pass;
    struct qs_suspect *suspect = &pass->suspect;
    bool goes_back = header->position ? header->position <= pass->position : qs_opens_pass(job);
    /* What the last pass's rows said of it does not hold. */
    if (qs_rejoins(header, suspect->site) && !suspect->opens_pass) {
        suspect->opens_pass = true;
        suspect->may_open_pass = suspect->follows_write = false;
        suspect->exceeds_padding = suspect->explained = false;
        suspect->record.element.zone = QS_IN_UNKNOWN_ROW;
    }
    bool is_over = suspect->site == header->site || (goes_back && !suspect->opens_pass);
    enum qs_suspect_outcome default_outcome = qs_default_outcome(job);
    /* Loops over experts or chunks go back too, so the error waits for the batch's end. */
    if (default_outcome == QS_WOULD_BE_ERROR && suspect->follows_write)
        is_over = header->labels_batch ? pass->batch.began_pass : !qs_batch_is_current(job);
    if (header->position && suspect->opens_pass)
        suspect->place = 1;
    if (header->position)
        suspect->opens_pass = false;
    if (!is_over)
        return false;
    if (default_outcome == QS_WOULD_BE_ERROR) {
        suspect->record.call = 0;
        return qs_confirm_suspect(job);
    }
    if (default_outcome == QS_WOULD_BE_GAP)
        qs_note_unclassed_pass(job, suspect->site);
    qs_clear_suspect(job);
    return false;
}

/* For an op that follows a KV write of its own pass. */
QS_INLINE bool qs_exceeds_padding(const struct qs_job *job, const struct qs_record *record)
{
    const struct qs_memory *memory = job->header.memory;
    const struct qs_pass *pass = job->header.pass;
    bool is_gathered = qs_rows_are_gathered(job);
    uint64_t rows =
        job->header.row_count < pass->batch.rows ? job->header.row_count : pass->batch.rows;
    uint64_t padding = is_gathered ? 0 : pass->batch.rows - pass->batch.live_count;
    uint64_t elements = qs_elements_from(&record->element.shape, 0);
    /* The rows of another rank's experts hold stray bits, whereas NaN in use fills its row. */
    if ((job->header.rows.source == QS_ROWS_PERMUTED ||
         job->header.rows.source == QS_ROWS_LISTED) &&
        record->count * job->header.row_count < elements)
        return false;
    return !memory->has_unwritten_rows[is_gathered] && record->count * rows > elements * padding;
}

QS_INLINE bool qs_weights_are_unscanned(const struct qs_job *job)
{
    QS_FOR_OPERANDS (i, job->header.sampled)
        if (!job->header.scratch->swept[i])
            return true;
    return false;
}

/* `record` is of the operand `index`. */
QS_COLD void qs_hold_suspect(const struct qs_job *job, uint32_t index,
                             const struct qs_record *record, bool armed)
{
    const struct qs_job_header *header = &job->header;
    struct qs_suspect *suspect = &header->pass->suspect;
    uint64_t width = qs_row_width(&job->operands[index], header->row_count);
    bool follows_write = qs_batch_is_current(job);
    bool is_weight = header->weights >> index & 1;
    uint64_t rows = width && qs_keeps_batch_order(job) && !is_weight ? header->row_count : 0;
    uint64_t row = rows ? record->element.first / width % rows : 0;
    bool exceeds_padding = follows_write && qs_exceeds_padding(job, record);
    bool may_open_pass = qs_may_open_pass(job);
    bool had_slot = may_open_pass && rows == qs_batch_rows(job) && header->pass->live[row];
    bool was_created = record->verdict == QS_CREATED && !header->quantizes;
    /* NaN that padding explains comes on most steps, and is not worth a search. */
    if (header->rows.source == QS_ROWS_LISTED && width && armed && !is_weight &&
        (exceeds_padding || !header->pass->batch.padding_is_nonfinite) &&
        !qs_is_listed(header->rows.lists, (int64_t)(record->element.first / width)))
        return;
    if (suspect->site) {
        /* Padding comes last, so a lower row is likelier to be live. */
        bool both_await_labels = rows && !follows_write && !suspect->follows_write;
        bool is_likelier =
            is_weight || (had_slot && !(suspect->may_open_pass && !suspect->explained)) ||
            (both_await_labels && rows == suspect->rows && row < suspect->row) ||
            (exceeds_padding && !suspect->exceeds_padding && (suspect->explained || was_created));
        if (!is_likelier && exceeds_padding && !suspect->exceeds_padding) {
            suspect->exceeds_padding = true;
            suspect->is_gathered = qs_rows_are_gathered(job);
        }
        if (!is_likelier)
            return;
    }
    suspect->site = header->site;
    suspect->place = qs_place(job);
    suspect->row = row;
    suspect->rows = rows;
    suspect->explained = may_open_pass ? !had_slot
                                       : !was_created && !exceeds_padding &&
                                             header->pass->batch.padding_is_nonfinite;
    suspect->opens_pass = qs_opens_pass(job);
    suspect->armed = armed;
    suspect->warms_up = header->warms_up;
    suspect->follows_write = follows_write;
    suspect->may_open_pass = may_open_pass;
    suspect->is_gathered = qs_rows_are_gathered(job);
    suspect->exceeds_padding = exceeds_padding;
    suspect->was_created = was_created;
    suspect->weights_unscanned = was_created && qs_weights_are_unscanned(job);
    suspect->record = *record;
    if (had_slot)
        suspect->record.element.zone = QS_IN_LIVE;
    /* The reporter is shown the new record. */
    header->pass->default_outcome =
        header->pass->default_outcome ? UINT8_MAX : (uint8_t)QS_WOULD_BE_NOTE;
}

QS_INLINE bool qs_knows_its_rows(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    if (header->labels_batch)
        return true;
    QS_FOR_OPERANDS (i, (header->read | header->written) & ~header->constants) {
        if (qs_elements_from(&job->operands[i].shape, 0) > 1)
            return header->memory->has_labels && qs_is_certain(job, i);
    }
    return false;
}

/* Returns whether the suspect was reported as an error. A suspect that is confirmed becomes the
 * origin. */
QS_COLD bool qs_resolve_suspect(const struct qs_job *job, bool live_input_is_bad)
{
    const struct qs_job_header *header = &job->header;
    struct qs_memory *memory = header->memory;
    struct qs_pass *pass = header->pass;
    struct qs_suspect *suspect = &pass->suspect;
    if (suspect->site == header->site || !qs_knows_its_rows(job))
        return false;

    bool is_weight = qs_is_weight((enum qs_role)suspect->record.element.label.role);
    bool is_error = live_input_is_bad && suspect->armed && !suspect->explained;
    bool labels_its_rows =
        header->labels_batch && suspect->rows && !suspect->follows_write &&
        (suspect->rows == header->row_count || suspect->rows == pass->batch.rows);
    if (is_weight && !suspect->armed) {
        is_error = header->labels_batch && pass->batch.live_rows && qs_is_armed(job) &&
                   (live_input_is_bad || !suspect->warms_up);
        suspect->record.element.zone = QS_IN_LIVE;
    } else if (labels_its_rows || suspect->may_open_pass) {
        is_error = qs_is_armed(job) &&
                   (labels_its_rows ? qs_classify_row(job, (int64_t)suspect->row) == QS_COUNTED
                                    : !suspect->explained);
        if (!is_error && suspect->armed && !memory->padding_noted)
            qs_note_padding(job, &suspect->record);
        suspect->armed = false;
    }
    if (!is_error) {
        memory->has_garbage = true;
        memory->has_unwritten_rows[suspect->is_gathered] |= suspect->exceeds_padding;
        qs_clear_suspect(job);
        return false;
    }
    qs_set_origin(job, suspect->site, suspect->site, suspect->place, is_weight);
    suspect->record.call = header->call;
    return qs_confirm_suspect(job);
}
