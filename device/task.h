/* Which task a worker block has, and its share of that. */
#pragma once

#include "device/checks/non_finite/weights.h"
#include "device/turns.h"

struct qs_worker {
    struct qs_ticket ticket;
    const struct qs_job *job;
    struct qs_task task;
    struct qs_share share; /* with no end */
};

/* What is out of line works this out again, since arguments would take the scan's registers. */
QS_INLINE struct qs_worker qs_worker_of(const struct qs_job_list *list, uint32_t block)
{
    struct qs_ticket ticket = {list, list->count - 1U};
    QS_ROLLED
    while (block < list->jobs[ticket.job].first_block)
        ticket.job--;
    block -= list->jobs[ticket.job].first_block;
    const struct qs_job *job = qs_job_in(list, ticket.job);

    uint32_t begin = 0;
    struct qs_task task = job->header.tasks[0];
    for (uint32_t i = 1; block >= task.end; i++) {
        begin = task.end;
        task = job->header.tasks[i];
    }
    struct qs_worker worker = {ticket, job, task, {block - begin, 0, task.end - begin}};
    return worker;
}

QS_INLINE uint32_t qs_tiles_to_scan(const struct qs_operand *operand)
{
    if (operand->gate)
        qs_wait_for_op();
    return qs_is_gated_off(operand) ? 0 : operand->region.tiles;
}

QS_INLINE struct qs_share qs_share_to_scan(const struct qs_worker *worker)
{
    const struct qs_job *job = worker->job;
    struct qs_share share = worker->share;
    share.end = qs_tiles_to_scan(&job->operands[worker->task.operand]);
    if (worker->task.work != QS_SCAN_WINDOW)
        return share;
    return qs_window_share(share, (uint32_t)QS_SHARED(qs_site(job)->runs),
                           job->header.runs_per_roll);
}

QS_INLINE bool qs_scans_on_every_run(struct qs_task task)
{
    return task.work == QS_SCAN_WHOLE || task.work == QS_SCAN_WINDOW;
}

QS_INLINE bool qs_scans_region(struct qs_task task)
{
    return qs_scans_on_every_run(task) || task.work == QS_SCAN_IF_SHOWN;
}
