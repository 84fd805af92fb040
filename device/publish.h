/* Putting a finding in the mailbox, once: a site remembers what it has published and only counts
 * the repeats. One lane runs all of this. */
#pragma once

#include "job.h"

/* A weight that is damaged anew is reported anew, but only while this much of the site's memory of
 * faults is in use, so that the rest stays for other operands. */
enum { QS_REREPORT_LIMIT = 8 };

#define QS_TRAP_PATIENCE_NS 2000000000U

QS_INLINE uint64_t qs_mix(uint64_t key, uint64_t value)
{
    key = (key ^ value) * 0x9E3779B97F4A7C15U;
    return key ^ key >> 32;
}

QS_INLINE void qs_count(const struct qs_job *job, enum qs_counter counter)
{
    uint64_t before = qs_add64(&job->header.memory->counters[counter], 1);
    QS_SHARED(job->header.mailbox->counters[counter]) = before + 1;
}

QS_INLINE bool qs_site_knows(const struct qs_site_memory *site, uint32_t key)
{
    for (uint32_t i = 0; i < site->fault_count && i < QS_SITE_FAULTS; i++)
        if (site->faults[i] == key)
            return true;
    return false;
}

QS_INLINE void qs_site_learn(struct qs_site_memory *site, uint32_t key)
{
    uint32_t count = site->fault_count;
    if (count < QS_SITE_FAULTS && !qs_site_knows(site, key)) {
        site->faults[count] = key;
        site->fault_count = count + 1;
    }
}

QS_INLINE bool qs_reserve_record(const struct qs_job *job, uint32_t *number)
{
    uint32_t *published = &job->header.memory->published;
    do {
        *number = QS_SHARED(*published);
        if (*number - QS_SHARED(job->header.mailbox->taken) >= QS_MAILBOX_RECORDS)
            return false;
    } while (!qs_swap_if32(published, *number, *number + 1));
    return true;
}

QS_INLINE bool qs_post(const struct qs_job *job, const struct qs_record *draft)
{
    uint32_t number;
    if (!qs_reserve_record(job, &number))
        return false;
    struct qs_record *record = &job->header.mailbox->records[number % QS_MAILBOX_RECORDS];
    QS_COPY_BUT_FIRST_WORD(record, draft);
    qs_fence_to_host();
    QS_SHARED(record->sequence) = number + 1;
    return true;
}

/* Returns whether the record is an error in its own right, new or repeated. */
QS_COLD bool qs_publish(const struct qs_job *job, struct qs_record *record)
{
    struct qs_mailbox *mailbox = job->header.mailbox;
    struct qs_site_memory *site = &job->header.memory->sites[record->site];
    uint32_t resets = QS_SHARED(mailbox->resets);
    if (site->resets != resets)
        site->fault_count = 0;
    site->resets = resets;

    bool stands_alone = !record->follows && !record->loading && record->severity != QS_NOTE;
    bool is_error = stands_alone && record->severity == QS_ERROR;
    record->traps = is_error && job->header.traps;
    uint64_t key = qs_mix((uintptr_t)record->spot.label.name, 0);
    key = qs_mix(key, record->check | record->detail << 4 | record->kind << 10 |
                          record->severity << 20 | (record->follows != QS_NO_SITE) << 24 |
                          (record->loading != 0) << 25);
    /* In a weight, another count or place is another fault. */
    bool by_extent = !record->follows && (record->is_constant || record->loading);
    uint64_t extent =
        qs_mix(qs_mix(qs_mix(key, record->count), record->spot.first), record->loading);
    bool is_new = !qs_site_knows(site, (uint32_t)key) ||
                  (by_extent && site->fault_count < QS_REREPORT_LIMIT &&
                   !qs_site_knows(site, (uint32_t)extent));

    if (record->follows)
        qs_count(job, QS_FOLDED);
    if (!is_new) {
        if (stands_alone) {
            qs_count(job, QS_REPEATS);
            QS_SHARED(mailbox->site_repeats[record->site]) = ++site->repeats;
        }
    } else if (site->fault_count < QS_SITE_FAULTS && qs_post(job, record)) {
        qs_site_learn(site, (uint32_t)key);
        /* A weight that has just changed is not taken for a constant until its next run. */
        if (by_extent || (stands_alone && qs_is_weight((enum qs_role)record->spot.label.role)))
            qs_site_learn(site, (uint32_t)extent);
    } else {
        /* Not learnt, so the next run that has the fault tries again. */
        qs_count(job, QS_DROPPED);
    }
    return is_error;
}

/* This reads host memory, so it is asked only when there is dirt. */
QS_INLINE bool qs_is_armed(const struct qs_job *job)
{
    uint32_t arming = QS_SHARED(job->header.mailbox->arming);
    return arming == QS_ARMED ||
           (arming == QS_ARMED_BY_WRITE && QS_SHARED(job->header.memory->batch.served));
}

/* A trap ends the context or the process, so the reporter first gets time to write, and to say that
 * the error is suppressed. */
QS_INLINE void qs_trap_after_report(const struct qs_job *job)
{
    struct qs_mailbox *mailbox = job->header.mailbox;
    uint32_t published = QS_SHARED(job->header.memory->published);
    uint64_t start = qs_nanoseconds();
    qs_fence_to_host();
    while ((int32_t)(published - QS_SHARED(mailbox->taken)) > 0) {
        if (qs_nanoseconds() - start >= QS_TRAP_PATIENCE_NS)
            qs_stop();
        qs_pause();
    }
    qs_fence_to_host();
    if (!QS_SHARED(mailbox->spares))
        qs_stop();
}
