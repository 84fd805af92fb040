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
    const struct qs_job_list *list;
    uint32_t job;
};

/* Whether nothing comes in front of the job's workers. */
QS_INLINE bool qs_starts_with_turn(struct qs_ticket ticket)
{
    return !ticket.job && !qs_job_in(ticket.list, 0)->header.duties;
}

/* A barrier. */
QS_INLINE void qs_await_turn(struct qs_ticket ticket)
{
    if (qs_starts_with_turn(ticket))
        return;
    if (qs_leads_block())
        QS_SHARED(ticket.list->progress->is_awaited) = 1;
    QS_ROLLED
    for (uint32_t tries = 0; qs_leads_block() && tries < QS_TRIES_FOR_TURN &&
                             QS_SHARED(ticket.list->progress->turn) <= ticket.job;
         tries++)
        qs_yield();
    qs_wait_for_block();
    qs_fence();
}

/* Whatever the block has written must have been fenced. */
QS_INLINE void qs_arrive(struct qs_ticket ticket)
{
    if (qs_leads_block())
        qs_add(&ticket.list->progress->arrivals[ticket.job], 1);
}

/* A block that ends lets the next kernel start, and the slow path reads the operands again. So the
 * launch's first such block stays until the coordinator is done. If they all did, the others might
 * find no room. */
QS_INLINE void qs_arrive_for_slow_path(struct qs_ticket ticket)
{
    if (!qs_leads_block())
        return;
    bool holds =
        ticket.list->lets_next_start && qs_swap_if32(&ticket.list->progress->is_held, 0, 1);
    qs_fence();
    qs_add(&ticket.list->progress->arrivals[ticket.job], QS_SLOW_PATH_ARRIVAL + 1);
    QS_ROLLED
    for (uint32_t tries = 0;
         holds && tries < QS_TRIES_FOR_TURN && QS_SHARED(ticket.list->progress->is_held); tries++)
        qs_yield();
}

/* They are not zeroed, so that none is lost if a host runs two copies of a graph at once. */
QS_INLINE void qs_take_off_arrivals(struct qs_ticket ticket, uint32_t arrivals)
{
    qs_add(&ticket.list->progress->arrivals[ticket.job], 0 - arrivals);
}

/* By the coordinator's leader. Returns whether a worker needs the slow path. `ahead` is the last
 * sight of this job's arrivals, and becomes that of the next job's, which spares most jobs a load.
 * The turn is given only if some worker is still out, which spares them the fence. */
QS_INLINE bool qs_await_workers(struct qs_ticket ticket, uint32_t workers, uint32_t *ahead)
{
    uint32_t *arrivals = ticket.list->progress->arrivals, seen = *ahead;
    *ahead = 0;
    QS_ROLLED
    for (uint32_t looks = 0; (int16_t)seen < (int32_t)workers; looks++) {
        if (looks == 1 && !qs_starts_with_turn(ticket))
            qs_fence();
        if (looks && !qs_starts_with_turn(ticket))
            QS_SHARED(ticket.list->progress->turn) = ticket.job + 1U;
        if (looks)
            qs_yield();
        seen = QS_SHARED(arrivals[ticket.job]);
        *ahead = QS_SHARED(arrivals[(ticket.job + 1) % QS_MAX_JOBS]);
    }
    uint32_t slow = seen - seen % QS_SLOW_PATH_ARRIVAL;
    qs_take_off_arrivals(ticket, slow + workers);
    return slow != 0;
}

/* A barrier, for the coordinator. Returns true once all the launch's workers have arrived clean,
 * and false as soon as one needs its turn or the slow path. */
QS_INLINE bool qs_await_clean_launch(const struct qs_job_list *list)
{
    for (;; qs_yield()) {
        bool is_out = false, has_news = false;
        QS_FOR_THREADS (thread) {
            if (thread >= list->count)
                continue;
            uint32_t seen = QS_SHARED(list->progress->arrivals[thread]);
            has_news |= (QS_SHARED(list->progress->is_awaited) != 0) | (seen > QS_MAX_BLOCKS);
            is_out |= seen < qs_job_in(list, thread)->header.blocks;
        }
        if (!qs_any_in_block(is_out || has_news))
            return true;
        if (qs_any_in_block(has_news))
            return false;
    }
}

/* By the coordinator's leader, behind the last job. */
QS_INLINE void qs_end_turns(struct qs_progress *progress)
{
    QS_SHARED(progress->turn) = 0;
    QS_SHARED(progress->is_awaited) = 0;
    QS_SHARED(progress->is_held) = 0;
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
