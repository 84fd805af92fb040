/* The argument of one launch: some jobs, in the order of their calls. Block 0 is the coordinator,
 * and the other blocks are the workers of one job each. */
#pragma once

#include "device/protocol/job.h"

/* The jobs follow it in memory, each cut off after its last slot. */
struct qs_job_list {
    struct qs_progress *progress;
    uint16_t count;
    bool lets_next_start; /* that kernel then waits for this one's end by itself */
    uint32_t blocks;
    struct {
        uint16_t first_block;
        uint16_t offset; /* in bytes, from the start of the list */
    } jobs[QS_MAX_JOBS];
};

/* A launch pays for every byte of its kernel's argument, so there are kernels for three sizes. The
 * shortest is for one job with a few contiguous operands. Its clean path has no other code to jump
 * over: instructions miss the cache too. */
enum {
    QS_RECORDING_SLOTS = 2,
    QS_PLAIN_JOB_SLOTS = 8 + QS_RECORDING_SLOTS,
    QS_PLAIN_LIST_BYTES = sizeof(struct qs_job_list) + sizeof(struct qs_job_header) +
                          QS_PLAIN_JOB_SLOTS * sizeof(struct qs_operand),
    QS_SHORT_LIST_BYTES = sizeof(struct qs_job_list) + sizeof(struct qs_job),
    QS_LONG_LIST_BYTES = 14 << 10,
};

#define QS_JOB_LIST_OF(bytes)                                                                      \
    {                                                                                              \
        struct qs_job_list list;                                                                   \
        char jobs[(bytes) - sizeof(struct qs_job_list)];                                           \
    }
struct qs_plain_list QS_JOB_LIST_OF(QS_PLAIN_LIST_BYTES);
struct qs_short_list QS_JOB_LIST_OF(QS_SHORT_LIST_BYTES);
struct qs_long_list QS_JOB_LIST_OF(QS_LONG_LIST_BYTES);

QS_INLINE uint32_t qs_job_bytes(uint32_t slots)
{
    return (uint32_t)(sizeof(struct qs_job_header) + slots * sizeof(struct qs_operand));
}

/* `plain` is a constant, which may be true for a list of one job that qs_is_plain. */
QS_INLINE const struct qs_job *qs_job_in(const struct qs_job_list *list, uint32_t number,
                                         bool plain)
{
    return (const struct qs_job *)((const char *)list +
                                   (plain ? sizeof *list : list->jobs[number].offset));
}

QS_INLINE bool qs_is_plain(const struct qs_job *job)
{
    const struct qs_job_header *header = &job->header;
    if (header->slots > QS_PLAIN_JOB_SLOTS || header->duties)
        return false;
    for (uint32_t i = 0, end = 0; end < header->blocks; end = header->tasks[i++].end) {
        struct qs_task task = header->tasks[i];
        bool scans = task.work == QS_SCAN_WHOLE || task.work == QS_SCAN_WINDOW;
        if (scans ? !job->operands[task.operand].region.flat
                  : task.work != QS_WATCH_WEIGHTS && task.work != QS_WATCH_SITE)
            return false;
    }
    return true;
}
