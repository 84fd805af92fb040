/* Turns operands into tasks, and shares blocks among them by their size. */
#include "plan/launches.h"

#include "run.h"

struct tasks {
    struct qs_job_header *header;
    int count;
    uint64_t items[QS_MAX_TASKS], total; /* no task has a use for more blocks than items */
};

static void add(struct tasks *tasks, enum qs_work work, uint32_t operand, uint64_t items)
{
    tasks->header->tasks[tasks->count] = (struct qs_task){0, work, operand};
    tasks->items[tasks->count++] = items;
    tasks->total += items;
}

static void deal(struct tasks *tasks, uint32_t budget)
{
    if (tasks->count == 0)
        add(tasks, QS_IDLE, 0, 1);
    uint32_t end = 0;
    for (int i = 0; i < tasks->count; i++) {
        uint64_t blocks =
            tasks->total > budget ? tasks->items[i] * budget / tasks->total : tasks->items[i];
        /* A sample is a long chain of loads, however little it reads. */
        if (tasks->header->tasks[i].work == QS_RECOMPUTE && budget > 1)
            blocks = tasks->items[i];
        end += blocks ? (uint32_t)blocks : 1;
        tasks->header->tasks[i].end = (uint16_t)end;
    }
    tasks->header->blocks = end;
}

static const struct qs_job *opening(struct qs_plan *plan, uint32_t budget, uint32_t closers,
                                    bool whole_weights)
{
    struct qs_job_header *header = &plan->job.header;
    struct tasks tasks = {.header = header};
    if (qs_writes_cache(&header->rows))
        add(&tasks, QS_LABEL_BATCH, 0, 1);
    else if ((header->writer && header->caches) || header->kv.checked)
        add(&tasks, QS_WATCH_CACHE, 0, 1);
    /* Blocks start in order, and a window has the longest chain of loads. */
    QS_FOR_OPERANDS (i, header->sampled) {
        const struct qs_region *region = &plan->job.operands[i].region;
        add(&tasks, QS_SCAN_WINDOW, i, whole_weights ? region->tiles : qs_window_tiles(region));
    }
    if (header->handover.producer)
        add(&tasks, QS_HEAR_PRODUCER, 0, 1);
    QS_FOR_OPERANDS (i, header->read & ~header->sampled)
        add(&tasks, QS_SCAN_WHOLE, i, plan->job.operands[i].region.tiles);
    deal(&tasks, budget);
    header->opens = true;
    header->closers = plan->closes ? closers : 0;
    /* Otherwise a call is judged once, at its end, when it is known what became of a bad input. */
    header->judged_early = header->traps && plan->closes;
    return &plan->job;
}

const struct qs_job *qs_launch_in_front(struct qs_plan *plan, uint32_t budget)
{
    return opening(plan, budget, QS_NEVER_LAST, plan->first_run);
}

const struct qs_job *qs_launch_beside(struct qs_plan *plan, uint32_t budget,
                                      uint32_t closing_budget)
{
    return opening(plan, budget, qs_launch_behind(plan, closing_budget)->header.closers, false);
}

const struct qs_job *qs_launch_behind(struct qs_plan *plan, uint32_t budget)
{
    struct qs_job_header *header = &plan->job.header;
    struct tasks tasks = {.header = header};
    if (plan->product)
        add(&tasks, QS_RECOMPUTE, plan->product, QS_PRODUCT_SAMPLES);
    QS_FOR_OPERANDS (i, header->written) {
        const struct qs_operand *operand = &plan->job.operands[i];
        if (header->caches >> i & 1)
            add(&tasks, QS_SCAN_ENTRIES, i,
                qs_divide_up(header->row_count * operand->cache.units, QS_LANES));
        else
            add(&tasks, QS_SCAN_WHOLE, i, operand->region.tiles);
    }
    QS_FOR_OPERANDS (i, plan->compared) {
        const struct qs_comparison *blocks = &plan->job.operands[i].comparison;
        uint32_t items =
            header->is_deep ? qs_piece_count(blocks) : blocks->rows * blocks->row_blocks;
        /* On most runs, the blocks of a static scale find that nothing is due. */
        bool is_mostly_idle = qs_has_static_scale(&plan->job, i) && !header->is_deep;
        add(&tasks, QS_COMPARE_BLOCKS, i,
            qs_divide_up(items, QS_LANES << (is_mostly_idle ? 3 : 0)));
    }
    deal(&tasks, budget);
    header->opens = header->judged_early = false;
    header->closers = header->blocks + 1;
    return &plan->job;
}
