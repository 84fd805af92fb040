/* Turns operands into tasks, and shares blocks among them by their size. */
#include "core/plan/launches.h"

#include "device/checks/non_finite/column.h"
#include "device/checks/non_finite/slack.h"
#include "device/checks/non_finite/weights.h"
#include "device/common/cache.h"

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

static struct qs_job_list empty_list(const struct qs_job_header *first)
{
    return (struct qs_job_list){&first->scratch->progress, .is_routine = true,
                                .last_with_weight = QS_NO_JOB, .last_to_open = QS_NO_JOB,
                                .blocks = 1};
}

static void enter_job(struct qs_job_list *list, const struct qs_job_header *header, uint32_t offset)
{
    uint8_t number = list->count++;
    list->jobs[number].first_block = (uint16_t)list->blocks;
    list->jobs[number].offset = (uint16_t)offset;
    list->blocks += header->blocks;
    if (header->recorder || header->rejoined_count)
        list->last_with_duties = QS_NO_JOB;
    else if (header->duties && list->last_with_duties != QS_NO_JOB)
        list->last_with_duties = number;
    list->is_routine &=
        list->last_with_duties != QS_NO_JOB && !header->duties && !header->running_totals;
    if (header->opens)
        list->last_to_open = number;
    if (!header->opens || !header->position)
        return;
    if (list->last_with_weight == QS_NO_JOB)
        list->first_position = header->position;
    else
        list->is_routine &=
            header->position > qs_job_in(list, list->last_with_weight)->header.position;
    list->last_with_weight = number;
}

static const struct qs_job_list *deal(struct tasks *tasks, struct qs_plan *plan, uint32_t budget)
{
    uint32_t end = 0;
    for (int i = 0; i < tasks->count; i++) {
        uint64_t blocks =
            tasks->total > budget ? tasks->items[i] * budget / tasks->total : tasks->items[i];
        struct qs_task task = tasks->header->tasks[i];
        if (task.work == QS_RUN_CHECK && plan->unbudgeted >> task.operand & 1 && budget > 1)
            blocks = tasks->items[i];
        if (task.work == QS_SCAN_IF_SHOWN)
            blocks = tasks->items[i] < budget / 4 ? tasks->items[i] : budget / 4;
        end += blocks ? (uint32_t)blocks : 1;
        tasks->header->tasks[i].end = (uint16_t)end;
    }
    tasks->header->blocks = end;
    tasks->header->slots = (uint8_t)plan->operand_count;
    plan->list = empty_list(tasks->header);
    enter_job(&plan->list, tasks->header, sizeof plan->list);
    return &plan->list;
}

/* Beside an op, only a few blocks run at a time, and each load may take microseconds. */
static uint64_t blocks_for(const struct qs_plan *plan, uint32_t operand, uint32_t tiles)
{
    bool takes_more = plan->job.operands[operand].region.flat &&
                      !(plan->job.header.every_run_scales >> operand & 1);
    return qs_divide_up(tiles, takes_more ? QS_TILES_IN_FLIGHT : 1);
}

static uint64_t window_blocks(const struct qs_plan *plan, uint32_t operand, bool whole_weights)
{
    uint32_t tiles = plan->job.operands[operand].region.tiles;
    return blocks_for(plan, operand,
                      whole_weights ? tiles
                                    : qs_window_tiles(tiles, plan->job.header.runs_per_roll));
}

/* The blocks that find a reason share the work that follows: the check of these scales, and the
 * scan of a probed weight that has changed. */
static void add_site_watch(struct tasks *tasks, const struct qs_plan *plan, uint32_t operands)
{
    enum { BLOCKS_FOR_PROBED_WEIGHT = 6, TILES_OF_SCALES_PER_BLOCK = 8 };
    const struct qs_job_header *header = &plan->job.header;
    uint32_t scales = header->checked_scales & operands, tiles = 0;
    bool has_weight = header->weights & operands && (!header->sampled || header->is_probed);
    QS_FOR_OPERANDS (i, scales)
        tiles += plan->job.operands[i].region.tiles;
    if (scales || has_weight)
        add(tasks, QS_WATCH_SITE,
            (scales ? QS_WANTS_SCALE_CHECK : 0) | (has_weight ? QS_RESCAN_WEIGHT : 0),
            qs_most(1 + tiles / TILES_OF_SCALES_PER_BLOCK,
                    has_weight && header->is_probed ? BLOCKS_FOR_PROBED_WEIGHT : 1));
}

static void add_whole(struct tasks *tasks, const struct qs_plan *plan, uint32_t operands)
{
    QS_FOR_OPERANDS (i, operands)
        add(tasks, QS_SCAN_WHOLE, i, blocks_for(plan, i, plan->job.operands[i].region.tiles));
}

/* Enough blocks for a load to a thread, and for a scan at a fair pace when there is one. */
static void add_column(struct tasks *tasks, const struct qs_plan *plan)
{
    enum { FEWEST_BLOCKS = 32 };
    QS_FOR_OPERANDS (i, plan->job.header.column.inputs) {
        const struct qs_operand *operand = &plan->job.operands[i];
        uint64_t loads = (uint64_t)operand->region.tiles * qs_rows_in_tile(operand);
        add(tasks, QS_SCAN_IF_SHOWN, i, qs_most(qs_divide_up(loads, QS_THREADS), FEWEST_BLOCKS));
    }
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

static uint8_t duties_of(const struct qs_job_header *header)
{
    uint8_t on_cache = header->watches_cache ? QS_EXPECT_WRITE : 0;
    return (header->labels_batch ? QS_LABEL_BATCH : on_cache) |
           (qs_keeps_query_scale(header) ? QS_KEEP_QUERY_SCALE : 0);
}

static void add_slack_search(struct tasks *tasks, const struct qs_job *job)
{
    bool has_slack = false, is_even = true;
    QS_FOR_OPERANDS (i, qs_inputs_that_are_gone(&job->header)) {
        const struct qs_region *region = &job->operands[i].region;
        if (!qs_has_slack(&job->operands[i]))
            continue;
        has_slack = true;
        is_even &= region->layout == QS_STRIDED && region->even_rows &&
                   region->runs <= UINT32_MAX / QS_K_TILE_BYTES;
    }
    if (has_slack)
        add(tasks, is_even ? QS_SEARCH_GAPS : QS_SEARCH_SLACK, 0, 1);
}

/* Blocks start in order. Those that wait longest for memory and read least go first. */
static void add_inputs(struct tasks *tasks, const struct qs_plan *plan, bool whole_weights)
{
    const struct qs_job_header *header = &plan->job.header;
    tasks->header->watches_cache =
        header->caches & ~header->written || qs_reads_cache(&header->rows) || header->kv.checked;
    tasks->header->duties = duties_of(header);
    add_site_watch(tasks, plan, header->read | (header->follows_op ? header->written : 0));
    if (header->watches_cache)
        add(tasks, QS_WATCH_CACHE, 0, 1);
    if (header->watched.watch)
        add(tasks, QS_WATCH_WEIGHTS, 0, 1);
    add_slack_search(tasks, &plan->job);
    QS_FOR_OPERANDS (i, header->rows.is_sampled ? header->caches & ~header->written : 0)
        add_entries(tasks, plan, i);
    add_checks(tasks, plan, plan->checks_in[QS_PRE_OP]);
    add_whole(tasks, plan, header->constants & ~header->sampled);
    add_column(tasks, plan);
    add_whole(tasks, plan, header->read & ~header->constants & ~header->column.inputs);
    QS_FOR_OPERANDS (i, header->is_probed ? 0 : header->sampled)
        add(tasks, QS_SCAN_WINDOW, i, window_blocks(plan, i, whole_weights));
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
    uint32_t on_quantizers = plan->checks_in[QS_POST_OP] & ~plan->unbudgeted;
    add_checks(tasks, plan, on_quantizers);
    tasks->header->running_totals = header->is_deep ? (uint16_t)on_quantizers : 0;
}

static struct tasks begin_job(struct qs_plan *plan, bool opens, bool closes)
{
    struct qs_job_header *header = &plan->job.header;
    header->opens = opens;
    header->closes = closes;
    header->duties = header->running_totals = 0;
    /* Otherwise a call is reported once, at its end, when it is known what became of a bad input.
     */
    header->reported_early = (header->traps || header->op_asserts) && !closes;
    return (struct tasks){.header = header};
}

static const struct qs_job_list *pre_op(struct qs_plan *plan, uint32_t budget, bool whole_weights)
{
    struct tasks tasks = begin_job(plan, true, !plan->closes);
    add_inputs(&tasks, plan, whole_weights);
    return deal(&tasks, plan, budget);
}

const struct qs_job_list *qs_launch_in_front(struct qs_plan *plan, uint32_t budget)
{
    return pre_op(plan, budget, plan->first_run);
}

const struct qs_job_list *qs_launch_beside(struct qs_plan *plan, uint32_t budget)
{
    return pre_op(plan, budget, false);
}

const struct qs_job_list *qs_launch_behind(struct qs_plan *plan, uint32_t budget)
{
    struct tasks tasks = begin_job(plan, false, true);
    add_site_watch(&tasks, plan, plan->job.header.written);
    add_outputs(&tasks, plan);
    return deal(&tasks, plan, budget);
}

const struct qs_job_list *qs_launch_once(struct qs_plan *plan, uint32_t budget)
{
    struct tasks tasks = begin_job(plan, true, true);
    tasks.header->follows_op = true;
    add_inputs(&tasks, plan, false);
    add_outputs(&tasks, plan);
    return deal(&tasks, plan, budget);
}

uint32_t qs_list_bytes(const struct qs_job_list *list)
{
    if (!list->count)
        return sizeof *list;
    uint32_t last = list->count - 1U;
    return list->jobs[last].offset + qs_job_bytes(qs_job_in(list, last)->header.slots);
}

void qs_list_append(struct qs_long_list *to, const struct qs_job_list *one)
{
    struct qs_job_list *list = &to->list;
    uint32_t offset = qs_list_bytes(list);
    const struct qs_job *job = qs_job_in(one, 0);
    if (!list->count)
        *list = empty_list(&job->header);
    memcpy((char *)to + offset, job, qs_list_bytes(one) - sizeof *one);
    enter_job(list, &job->header, offset);
}
