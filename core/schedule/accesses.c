/* Walks every address in a call that a check follows. */
#include "core/schedule/accesses.h"

#include <stdatomic.h>

_Thread_local struct qs_writes *qs_writes_of_op;
static _Atomic uint64_t allocations;

/* The block that this thread was given last, and its number among all the process's. */
static _Thread_local struct {
    const void *block;
    int64_t bytes;
    uint64_t number;
} newest;

void qs_note_allocation(const void *block, int64_t bytes)
{
    newest.block = block;
    newest.bytes = bytes;
    newest.number = ++allocations;
    if (qs_writes_of_op)
        qs_ranges_add(&qs_writes_of_op->ranges, block, (struct qs_extent){0, bytes});
}

bool qs_sees_allocations(void)
{
    return allocations != 0;
}

bool qs_add_newest_block(struct qs_ranges *ranges, const void *data)
{
    bool is_newest = data && data == newest.block && newest.number == allocations;
    if (is_newest)
        qs_ranges_add(ranges, data, (struct qs_extent){0, newest.bytes});
    return is_newest;
}

static void add(struct qs_reads *reads, const void *data, struct qs_extent extent, int operand)
{
    if (data)
        reads->reads[reads->count++] = (struct qs_read){data, extent, operand};
}

static void add_floats(struct qs_reads *reads, const float *data, int64_t last)
{
    int64_t bytes = sizeof *data, offset = last * bytes;
    struct qs_extent extent = {offset < 0 ? offset : 0, (offset < 0 ? 0 : offset) + bytes};
    add(reads, data, extent, QS_NO_OPERAND);
}

static void add_list(struct qs_reads *reads, const struct qs_indices *list)
{
    int64_t elements = list->count ? (int64_t)(list->count - 1) * list->stride + list->width : 0;
    add(reads, list->data, (struct qs_extent){0, elements * list->bytes}, QS_NO_OPERAND);
}

/* A check may try a scale in another layout, as far as its tensor reaches. */
static struct qs_extent extent_of(const struct qs_call_operand *operand)
{
    struct qs_extent extent = {0, 0};
    if (qs_is_present(&operand->view))
        extent = qs_view_extent(&operand->view);
    extent.end = operand->use.reach > extent.end ? operand->use.reach : extent.end;
    return extent;
}

void qs_list_reads(const struct qs_call *call, struct qs_reads *reads)
{
    const struct qs_call_traits *traits = &call->traits;
    reads->count = 0;
    for (int i = 0; i < call->count; i++) {
        const struct qs_call_operand *operand = &call->operands[i];
        if (!operand->written)
            add(reads, operand->view.data, extent_of(operand), i);
        add_list(reads, &operand->groups);
        add_floats(reads, operand->gate, 0);
    }
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++) {
        add_list(reads, &traits->rows.lists[i]);
        add_list(reads, &traits->multiplication.rows.lists[i]);
    }
    for (const struct qs_factor *x = traits->kv.sides; x < traits->kv.sides + QS_SIDE_COUNT; x++)
        for (int i = 0; i < QS_FACTOR_TENSORS; i++)
            add_floats(reads, x->tensors[i], x->last_head[i]);
    for (int i = 0; i < traits->quantization_count; i++) {
        int64_t count = traits->quantizations[i].global_count;
        add_floats(reads, traits->quantizations[i].global, count ? count - 1 : 0);
    }
}

static void add_outputs(const struct qs_call *call, struct qs_ranges *ranges)
{
    for (const struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++)
        if (x->written)
            qs_ranges_add(ranges, x->view.data, extent_of(x));
}

struct qs_ranges qs_all_writes(const struct qs_writes *writes, const struct qs_call *call)
{
    if (!writes->is_known)
        return (struct qs_ranges){.is_all = true};
    struct qs_ranges ranges = writes->ranges;
    add_outputs(call, &ranges);
    return ranges;
}

/* The checks that run in blocks of their own read inputs again when they report, as a dump does. */
static bool needs_inputs_to_the_end(const struct qs_plan *plan)
{
    const struct qs_job_header *header = &plan->job.header;
    return plan->checks_in[QS_PRE_OP] || plan->checks_in[QS_POST_OP] || header->dump_buffer ||
           header->quantizes;
}

static uint32_t activations_of(const struct qs_plan *plan)
{
    const struct qs_job_header *header = &plan->job.header;
    uint32_t operands = 0;
    QS_FOR_OPERANDS (i, header->read & ~header->constants)
        operands |= 1U << plan->sources[i];
    return operands;
}

void qs_find_job_reads(const struct qs_call *call, const struct qs_plan *plan,
                       const struct qs_ranges *arguments, struct qs_job_reads *reads)
{
    const struct qs_job_header *header = &plan->job.header;
    memset(reads, 0, sizeof *reads);
    struct qs_reads listed;
    qs_list_reads(call, &listed);
    uint32_t activations = needs_inputs_to_the_end(plan) ? 0 : activations_of(plan);
    for (const struct qs_read *x = listed.reads; x < listed.reads + listed.count; x++) {
        bool is_activation = x->operand != QS_NO_OPERAND && activations >> x->operand & 1;
        qs_ranges_add(&reads->pre_op, x->data, x->extent);
        qs_ranges_add(is_activation ? &reads->inputs : &reads->post_op, x->data, x->extent);
    }
    add_outputs(call, &reads->post_op);
    if (header->column.inputs)
        add_outputs(call, &reads->pre_op);
    /* Recomputations, and the record of a fused MoE, have arguments that are no operands. */
    if (header->is_deep || (plan->is_recorded && call->traits.moe.known) || header->dump_buffer) {
        qs_ranges_add_all(&reads->pre_op, arguments);
        qs_ranges_add_all(&reads->post_op, arguments);
    }
}
