/* The entry points of the executors. */
#pragma once

#include "device/coordinator.h"
#include "device/worker.h"

QS_INLINE void qs_run_block(const struct qs_job_list *list, uint32_t block)
{
    struct qs_snapshot now = {0};
    if (qs_comes_first(!block) && qs_comes_first(qs_finish_routine_launch(list, &now)))
        return;
    if (qs_comes_first(block))
        qs_work(list, block);
    else
        qs_coordinate(list, now);
}

#ifndef __CUDACC__
/* A list of one job, on one thread, in an order in which no block has to wait. */
QS_INLINE void qs_run_job(const struct qs_job_list *list)
{
    const struct qs_job *job = qs_job_in(list, 0);
    struct qs_snapshot now = qs_take_snapshot(job);
    bool has_news = qs_do_duties(job, &now, false);
    list->progress->turn = 1;
    for (uint32_t block = 1; block < list->blocks; block++)
        qs_work(list, block);
    qs_finish_job(job, (struct qs_ticket){list, 0}, has_news, &now);
    qs_end_turns(list->progress);
}
#endif
