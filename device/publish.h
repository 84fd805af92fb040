/* Putting a finding in the mailbox, once: a site remembers what it has published and only counts
 * the repeats. One lane runs all of this. */
#pragma once

#include "job.h"

/* A weight that is damaged anew is reported anew, but only while this much of the site's memory of
 * faults is in use, so that the rest stays for other operands. */
enum { QS_REREPORT_LIMIT = 8 };

#define QS_TRAP_PATIENCE_NS 2000000000U

/* The judge's reading of one dirty operand. */
struct qs_ruling {
    uint32_t operand;
    uint32_t follows; /* as in qs_record */
    enum qs_verdict verdict;
    bool by_extent; /* another count or place is another fault */
};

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

QS_INLINE bool qs_post(const struct qs_job *job, const struct qs_ruling *ruling, int found)
{
    const struct qs_job_header *header = &job->header;
    const struct qs_site_memory *site = &header->memory->sites[header->site];
    const struct qs_operand *operand = &job->operands[ruling->operand];
    const struct qs_tally *tally = &header->scratch->tallies[ruling->operand];
    uint32_t number;
    if (!qs_reserve_record(job, &number))
        return false;

    struct qs_record *record = &header->mailbox->records[number % QS_MAILBOX_RECORDS];
    record->site = header->site;
    record->follows = ruling->follows;
    record->last_clean = header->memory->last_clean;
    record->run = site->runs;
    record->count = tally->count[found];
    record->first = ~tally->first_inverted[found];
    for (int axis = 0; axis < QS_MAX_RANK; axis++)
        record->shape[axis] = operand->region.shape[axis];
    record->label = operand->label;
    record->rank = operand->region.rank;
    record->found = (uint8_t)found;
    record->verdict = (uint8_t)ruling->verdict;
    record->in_graph = header->in_graph;
    record->was_clean = site->runs > site->dirty_runs;
    record->traps = header->traps;
    qs_fence_to_host();
    QS_SHARED(record->sequence) = number + 1;
    return true;
}

QS_COLD void qs_publish(const struct qs_job *job, struct qs_ruling ruling)
{
    struct qs_site_memory *site = &job->header.memory->sites[job->header.site];
    const struct qs_tally *tally = &job->header.scratch->tallies[ruling.operand];
    for (int found = QS_NAN; found <= QS_INF; found++) {
        if (!tally->count[found])
            continue;
        uint64_t key = qs_mix((uintptr_t)job->operands[ruling.operand].label.name, 0);
        key = qs_mix(key, 2 * found + (ruling.follows != QS_NO_SITE));
        uint64_t extent = qs_mix(qs_mix(key, tally->count[found]), tally->first_inverted[found]);
        bool is_new = !qs_site_knows(site, (uint32_t)key);
        if (ruling.by_extent && site->fault_count < QS_REREPORT_LIMIT)
            is_new |= !qs_site_knows(site, (uint32_t)extent);

        if (ruling.follows)
            qs_count(job, QS_FOLDED);
        if (!is_new) {
            if (!ruling.follows) {
                qs_count(job, QS_REPEATS);
                QS_SHARED(job->header.mailbox->site_repeats[job->header.site]) = ++site->repeats;
            }
        } else if (site->fault_count < QS_SITE_FAULTS && qs_post(job, &ruling, found)) {
            qs_site_learn(site, (uint32_t)key);
            if (!ruling.follows && (job->header.weights >> ruling.operand & 1))
                qs_site_learn(site, (uint32_t)extent);
        } else {
            /* Not learnt, so the next run that has the fault tries again. */
            qs_count(job, QS_DROPPED);
        }
    }
}

/* A trap ends the context or the process, so the reporter first gets time to write. */
QS_INLINE void qs_trap_after_report(const struct qs_job *job)
{
    uint32_t published = QS_SHARED(job->header.memory->published);
    uint64_t start = qs_nanoseconds();
    qs_fence_to_host();
    while ((int32_t)(published - QS_SHARED(job->header.mailbox->taken)) > 0 &&
           qs_nanoseconds() - start < QS_TRAP_PATIENCE_NS)
        qs_pause();
    qs_stop();
}
