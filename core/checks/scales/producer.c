/* The last few quantizers on this thread, and whether a GEMM is to be held to one. */
#include "core/checks/scales/producer.h"

#include "core/options.h"

enum { REMEMBERED = 4, CALLS_TO_LIVE = 8 };

struct producer {
    struct qs_quantizer_output quantizer_output;
    const float *global;
    uint32_t site, rows, columns, block;
    uint64_t last_call;
};

static _Thread_local struct {
    struct producer recent[REMEMBERED];
    uint64_t count, calls;
} producers;

void qs_age_producers(void)
{
    producers.calls++;
}

void qs_remember_producer(const struct qs_operand pair[2], uint32_t site)
{
    const struct qs_quantizer_input *made = &pair[0].quantizer_input;
    producers.recent[producers.count++ % REMEMBERED] = (struct producer){
        pair[1].quantizer_output,       made->global, site, made->rows, made->columns, made->block,
        producers.calls + CALLS_TO_LIVE};
}

static const struct producer *producer_of(const struct qs_scaled_tensor *scaled)
{
    for (uint64_t back = 1; back <= REMEMBERED && back <= producers.count; back++) {
        const struct producer *producer = &producers.recent[(producers.count - back) % REMEMBERED];
        if (producer->quantizer_output.result.base == scaled->data.base)
            return producer->last_call >= producers.calls &&
                           producer->quantizer_output.result.format == scaled->data.format &&
                           producer->columns <= scaled->columns && producer->rows <= scaled->rows
                       ? producer
                       : NULL;
    }
    return NULL;
}

/* A single scale may be a product of several. It is the codes' own only if it is the call's one
 * input scale, and the weight has its own. */
static bool is_the_only_scale(const struct qs_call *call)
{
    int counts[QS_ROLE_COUNT] = {0};
    for (const struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++)
        counts[x->role] += x->view.data && !x->use.is_factor;
    return counts[QS_INPUT_SCALE] == 1 && counts[QS_WEIGHT_SCALE];
}

static bool are_laid_alike(const struct qs_grid *one, const struct qs_grid *other)
{
    return one->layout == other->layout && one->format == other->format &&
           one->row_stride == other->row_stride && one->column_stride == other->column_stride &&
           one->quad_stride == other->quad_stride;
}

/* Under `deep`, only what the host can see to be amiss is heard. */
static bool looks_amiss(const struct producer *producer, const struct qs_scaled_tensor *scaled)
{
    const struct qs_grid *written = &producer->quantizer_output.scales;
    if (!written->base)
        return (const void *)producer->global != scaled->scales.base;
    return written->base == scaled->scales.base &&
           !(are_laid_alike(written, &scaled->scales) && producer->block == scaled->block_columns);
}

bool qs_plan_producer_check(const struct qs_call *call, const struct qs_call_operand *scale,
                            struct qs_plan *plan)
{
    const struct qs_scaled_tensor *scaled = &plan->job.operands[plan->operand_count].scaled;
    const struct producer *producer = producer_of(scaled);
    if (!producer)
        return false;
    bool is_single = qs_view_elements(&scale->view) == 1;
    if (call->op->kind == QS_OP_GEMM && !(scaled->flags & QS_DATA_IS_SWAPPED) &&
        (!is_single || (scaled->data.bits == 8 && is_the_only_scale(call))) &&
        (qs_options.level >= QS_LEVEL_DEEP || looks_amiss(producer, scaled))) {
        bool shares_scales = producer->quantizer_output.scales.base == scaled->scales.base;
        plan->job.header.producer_check = (struct qs_producer_check){
            producer->site,
            qs_most(scale->use.reach, shares_scales ? producer->quantizer_output.scale_reach : 0),
            (uint8_t)plan->operand_count};
    }
    return true;
}
