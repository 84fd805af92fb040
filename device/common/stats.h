/* Numbers for the report's plots and for comparing with a checkpoint. They are no findings. */
#pragma once

#include "device/common/publish.h"
#include "device/common/record.h"

/* A record's `detail`, which says what its first two `values` are. */
enum qs_measure { QS_LEAST_AND_LARGEST, QS_CLIPPED_AND_FLUSHED };

/* Half the mailbox is kept for findings. Returns whether there was room. One thread runs this. */
QS_COLD bool qs_post_measure(const struct qs_job *job, struct qs_label label, bool is_static,
                             enum qs_measure measure, double first, double second)
{
    const struct qs_job_header *header = &job->header;
    if (QS_SHARED(header->memory->published) - QS_SHARED(header->mailbox->taken) >=
        QS_MAILBOX_RECORDS / 2)
        return false;
    struct qs_record record;
    qs_begin_record(job, 0, 0, &record);
    record.element.label = label;
    record.check = QS_A_MEASURE;
    record.severity = QS_NOTE;
    record.detail = (uint8_t)measure;
    record.is_constant = is_static;
    record.values[0] = first;
    record.values[1] = second;
    return qs_post(job, &record);
}

/* Once for each operand of a site. */
QS_COLD void qs_measure_once(const struct qs_job *job, uint32_t index, struct qs_label label,
                             bool is_static, enum qs_measure measure, double first, double second)
{
    struct qs_site_memory *site = qs_site(job);
    if (!(site->measured >> index & 1) &&
        qs_post_measure(job, label, is_static, measure, first, second))
        site->measured |= 1U << index;
}
