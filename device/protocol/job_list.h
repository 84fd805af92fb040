/* The argument of one launch: some jobs, in the order of their calls. Block 0 is the coordinator,
 * and the other blocks are the workers of one job each. */
#pragma once

#include "device/protocol/job.h"

enum { QS_NO_JOB = QS_MAX_JOBS };

/* The jobs follow it in memory, each cut off after its last slot. They have one pass and one
 * scratch. */
struct qs_job_list {
    struct qs_progress *progress;
    uint8_t count;
    /* The host's next kernel may start as soon as no block will read an operand again. */
    bool lets_next_start;
    /* Behind this job's duties, the coordinator reads operands only if the state of the pass or a
     * worker gives it a reason. QS_NO_JOB if some job always may. */
    uint8_t last_with_duties;
    /* The jobs have nothing for the coordinator but to move the pass on, and their weights are in
     * order. If they are clean, they can then all be finished at once. */
    bool is_routine;
    uint8_t last_with_weight, last_to_open; /* of the pre-op jobs, or QS_NO_JOB */
    uint32_t first_position;                /* of their first weight, or 0 */
    uint32_t blocks;
    struct {
        uint16_t first_block;
        uint16_t offset; /* in bytes, from the start of the list */
    } jobs[QS_MAX_JOBS];
};

/* A launch pays for every byte of its kernel's argument, so there are kernels for three sizes. */
enum {
    QS_RECORDING_SLOTS = 2,
    QS_SHORT_LIST_BYTES = sizeof(struct qs_job_list) + sizeof(struct qs_job_header) +
                          (8 + QS_RECORDING_SLOTS) * sizeof(struct qs_operand),
    QS_MEDIUM_LIST_BYTES = sizeof(struct qs_job_list) + sizeof(struct qs_job),
    QS_LONG_LIST_BYTES = 14 << 10,
};

#define QS_JOB_LIST_OF(bytes)                                                                      \
    {                                                                                              \
        struct qs_job_list list;                                                                   \
        char jobs[(bytes) - sizeof(struct qs_job_list)];                                           \
    }
struct qs_short_list QS_JOB_LIST_OF(QS_SHORT_LIST_BYTES);
struct qs_medium_list QS_JOB_LIST_OF(QS_MEDIUM_LIST_BYTES);
struct qs_long_list QS_JOB_LIST_OF(QS_LONG_LIST_BYTES);

QS_INLINE uint32_t qs_job_bytes(uint32_t slots)
{
    return (uint32_t)(sizeof(struct qs_job_header) + slots * sizeof(struct qs_operand));
}

QS_INLINE const struct qs_job *qs_job_in(const struct qs_job_list *list, uint32_t number)
{
    return (const struct qs_job *)((const char *)list + list->jobs[number].offset);
}
