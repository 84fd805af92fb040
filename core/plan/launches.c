/* Turns operands into tasks, and shares blocks among them by their size. */
#include "core/plan/launches.h"

#include "device/run.h"

/* These blocks test whether a probed weight has changed, and scan all of it if so. */
enum { PROBED_WEIGHT_BLOCKS = 4 };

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

static void deal(struct tasks *tasks, const struct qs_plan *plan, uint32_t budget)
{
    if (tasks->count == 0)
        add(tasks, QS_IDLE, 0, 1);
    uint32_t end = 0;
    for (int i = 0; i < tasks->count; i++) {
        uint64_t blocks =
            tasks->total > budget ? tasks->items[i] * budget / tasks->total : tasks->items[i];
        struct qs_task task = tasks->header->tasks[i];
        if (task.work == QS_RUN_CHECK && plan->unbudgeted >> task.operand & 1 && budget > 1)
            blocks = tasks->items[i];
        end += blocks ? (uint32_t)blocks : 1;
        tasks->header->tasks[i].end = (uint16_t)end;
    }
    tasks->header->blocks = end;
    tasks->header->slots = (uint8_t)plan->operand_count;
}

/* Beside an op, only a few blocks run at a time, and each load may take microseconds. */
static uint64_t blocks_for(const struct qs_plan *plan, uint32_t operand, uint32_t tiles)
{
    bool takes_more = plan->job.operands[operand].region.flat &&
                      !(plan->job.header.every_run_scales >> operand & 1);
    return qs_divide_up(tiles, takes_more ? QS_TILES_IN_FLIGHT : 1);
}

static void add_windows(struct tasks *tasks, const struct qs_plan *plan, bool whole_weights)
{
    const struct qs_job_header *header = &plan->job.header;
    QS_FOR_OPERANDS (i, header->sampled) {
        const struct qs_region *region = &plan->job.operands[i].region;
        uint32_t tiles = whole_weights ? region->tiles : qs_window_tiles(region);
        add(tasks, QS_SCAN_WINDOW, i,
            header->is_probed ? PROBED_WEIGHT_BLOCKS : blocks_for(plan, i, tiles));
    }
}

static void add_whole(struct tasks *tasks, const struct qs_plan *plan, uint32_t operands)
{
    QS_FOR_OPERANDS (i, operands)
        add(tasks, QS_SCAN_WHOLE, i, blocks_for(plan, i, plan->job.operands[i].region.tiles));
}

static void add_checks(struct tasks *tasks, const struct qs_plan *plan, uint32_t checks)
{
    QS_FOR_OPERANDS (i, checks)
        add(tasks, QS_RUN_CHECK, i, plan->blocks[i]);
}

static void add_entries(struct tasks *tasks, const struct qs_plan *plan, uint32_t cache)
{
    uint64_t units = plan->job.operands[cache].cache.units;
    add(tasks, QS_SCAN_ENTRIES, cache,
        qs_divide_up(qs_entries_scanned(&plan->job, cache) * units, QS_THREADS));
}

/* Blocks start in order. Those that wait longest for memory and read least go first. */
static void add_inputs(struct tasks *tasks, const struct qs_plan *plan, bool whole_weights)
{
    const struct qs_job_header *header = &plan->job.header;
    if (header->watched.watch)
        add(tasks, QS_WATCH_WEIGHTS, 0, 1);
    if (header->labels_batch)
        add(tasks, QS_LABEL_BATCH, 0, 1);
    if (header->caches & ~header->written || qs_reads_cache(&header->rows) || header->kv.checked)
        add(tasks, QS_WATCH_CACHE, 0, 1);
    QS_FOR_OPERANDS (i, header->rows.is_sampled ? header->caches & ~header->written : 0)
        add_entries(tasks, plan, i);
    if (header->kv.makes_queries && header->kv.sides[QS_Q_SIDE].tensors[0])
        add(tasks, QS_KEEP_QUERY_SCALE, 0, 1);
    add_checks(tasks, plan, plan->checks_in[QS_PRE_OP]);
    if (header->is_probed)
        add_windows(tasks, plan, false);
    add_whole(tasks, plan, header->constants & ~header->sampled);
    add_whole(tasks, plan, header->read & ~header->constants);
    if (!header->is_probed)
        add_windows(tasks, plan, whole_weights);
}

static void add_outputs(struct tasks *tasks, const struct qs_plan *plan)
{
    const struct qs_job_header *header = &plan->job.header;
    add_checks(tasks, plan, plan->checks_in[QS_POST_OP] & plan->unbudgeted);
    QS_FOR_OPERANDS (i, header->written) {
        const struct qs_operand *operand = &plan->job.operands[i];
        if (header->caches >> i & 1)
            add_entries(tasks, plan, i);
        else
            add(tasks, QS_SCAN_WHOLE, i, operand->region.tiles);
    }
    add_checks(tasks, plan, plan->checks_in[QS_POST_OP] & ~plan->unbudgeted);
}

static const struct qs_job *pre_op(struct qs_plan *plan, uint32_t budget, uint32_t closers,
                                   bool whole_weights)
{
    struct qs_job_header *header = &plan->job.header;
    struct tasks tasks = {.header = header};
    add_inputs(&tasks, plan, whole_weights);
    deal(&tasks, plan, budget);
    header->opens = true;
    header->closers = plan->closes ? closers : 0;
    /* Otherwise a call is reported once, at its end, when it is known what became of a bad input.
     */
    header->reported_early = (header->traps || header->op_asserts) && plan->closes;
    return &plan->job;
}

const struct qs_job *qs_launch_in_front(struct qs_plan *plan, uint32_t budget)
{
    return pre_op(plan, budget, QS_NEVER_LAST, plan->first_run);
}

static const struct qs_region *first_sampled(const struct qs_plan *plan)
{
    return &plan->job.operands[__builtin_ctz(plan->job.header.sampled)].region;
}

const struct qs_job *qs_launch_beside(struct qs_plan *plan, uint32_t budget)
{
    struct qs_job_header *header = &plan->job.header;
    /* A post-op launch hides the end of the pre-op one, so a weight probe would only add a node. */
    header->is_probed =
        !plan->closes && qs_bits_set(header->sampled) == 1 && first_sampled(plan)->flat;
    /* The pre-op launch gets only the multiprocessors that the op leaves free. */
    return pre_op(plan, budget / 2, qs_launch_behind(plan, budget)->header.closers, false);
}

struct qs_weight_probe qs_weight_probe_of(const struct qs_plan *plan)
{
    return (struct qs_weight_probe){*first_sampled(plan), qs_site(&plan->job)};
}

const struct qs_job *qs_launch_behind(struct qs_plan *plan, uint32_t budget)
{
    struct qs_job_header *header = &plan->job.header;
    struct tasks tasks = {.header = header};
    add_outputs(&tasks, plan);
    deal(&tasks, plan, budget);
    header->opens = header->reported_early = false;
    header->closers = header->blocks + 1;
    return &plan->job;
}

const struct qs_job *qs_launch_once(struct qs_plan *plan, uint32_t budget)
{
    struct qs_job_header *header = &plan->job.header;
    struct tasks tasks = {.header = header};
    add_inputs(&tasks, plan, false);
    add_outputs(&tasks, plan);
    deal(&tasks, plan, budget);
    header->opens = header->follows_op = true;
    return &plan->job;
}
