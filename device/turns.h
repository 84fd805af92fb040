/* How the jobs of one launch keep their order. Their scans run side by side, since a clean scan
 * changes nothing. A worker that meets something waits for its job's turn, which comes when the
 * coordinator has finished every job in front. So all that has an effect happens in call order.
 *
 * Blocks start in the order of their numbers, so none waits for one that cannot start. */
#pragma once

#include "device/protocol/job_list.h"

/* A counter holds all arrivals in its low half, and those that need the slow path in its high half,
 * so that a clean worker needs one atomic and no fence. */
enum { QS_SLOW_PATH_ARRIVAL = 1 << 16, QS_MAX_BLOCKS = INT16_MAX };

/* Past these, a worker or a coordinator goes ahead out of turn rather than hang the host's stream.
 * Each try is a trip to L2, so they come to about a minute and about a second. */
enum { QS_TRIES_FOR_TURN = 1 << 27, QS_TRIES_FOR_LOCK = 1 << 21 };

struct qs_ticket {
    struct qs_progress *progress;
    uint32_t job;
};

/* Every block does this before it reads what the op in front may write. */
QS_INLINE void qs_follow_op(const struct qs_job_list *list, const void *needed)
{
    qs_wait_for_op(needed);
    if (list->lets_next_start)
        qs_let_next_start();
}

/* A barrier. */
QS_INLINE void qs_await_turn(struct qs_ticket ticket)
{
    QS_ROLLED
    for (uint32_t tries = 0; qs_leads_block() && tries < QS_TRIES_FOR_TURN &&
                             QS_SHARED(ticket.progress->turn) <= ticket.job;
         tries++)
        qs_yield();
    qs_wait_for_block();
    qs_fence();
}

/* Whatever the block has written must have been fenced. */
QS_INLINE void qs_arrive(struct qs_ticket ticket, bool needs_slow_path)
{
    if (qs_leads_block())
        qs_add(&ticket.progress->arrivals[ticket.job],
               needs_slow_path ? QS_SLOW_PATH_ARRIVAL + 1 : 1);
}

/* By the coordinator's leader. Returns whether a worker needs the slow path. The turn is given only
 * if some worker is still out, which spares most jobs the fence.
 *
 * Arrivals are taken off, not zeroed, so that none is lost if a host runs two copies of a graph at
 * once. */
QS_INLINE bool qs_await_workers(struct qs_ticket ticket, uint32_t workers)
{
    uint32_t *arrivals = &ticket.progress->arrivals[ticket.job];
    uint32_t seen = QS_SHARED(*arrivals);
    if ((int16_t)seen < (int32_t)workers)
        qs_fence();
    QS_ROLLED
    for (; (int16_t)seen < (int32_t)workers; seen = QS_SHARED(*arrivals)) {
        QS_SHARED(ticket.progress->turn) = ticket.job + 1;
        qs_yield();
    }
    uint32_t slow = seen - seen % QS_SLOW_PATH_ARRIVAL;
    qs_add(arrivals, 0 - (slow + workers));
    return slow != 0;
}

/* A barrier. Streams are not ordered among themselves, so their slow paths take turns. */
QS_INLINE void qs_lock(struct qs_memory *memory)
{
    QS_ROLLED
    for (uint32_t tries = 0;
         qs_leads_block() && tries < QS_TRIES_FOR_LOCK && !qs_swap_if32(&memory->lock, 0, 1);
         tries++)
        qs_yield();
    qs_wait_for_block();
    qs_fence();
}

/* A barrier. */
QS_INLINE void qs_unlock(struct qs_memory *memory)
{
    qs_wait_for_block();
    qs_fence();
    if (qs_leads_block())
        QS_SHARED(memory->lock) = 0;
}
