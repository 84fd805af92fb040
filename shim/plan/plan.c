/* Picks the checks for a call at the current level. */
#include "plan/plan.h"

#include "options.h"
#include "plan/lower.h"
#include "state/sites.h"
#include "weights.h"

/* Up to these sizes a whole scan costs about as much as a sample. */
enum { SMALL_WEIGHT_BYTES = 1 << 20, SMALL_WEIGHT_SCALE_BYTES = 4 << 20 };

static bool is_present(const struct qs_view *view)
{
    return view->data && qs_view_elements(view) > 0;
}

static bool is_overwritten(const struct qs_call *call, const struct qs_view *view)
{
    struct qs_extent read = qs_view_extent(view);
    for (int i = 0; i < call->count; i++) {
        const struct qs_view *output = &call->operands[i].view;
        if (!call->operands[i].written || !is_present(output))
            continue;
        struct qs_extent written = qs_view_extent(output);
        int64_t distance = (intptr_t)output->data - (intptr_t)view->data;
        if (read.begin < distance + written.end && distance + written.begin < read.end)
            return true;
    }
    return false;
}

static bool may_sample(const struct qs_call_operand *operand)
{
    int64_t bytes = qs_view_elements(&operand->view) * qs_element_bytes(operand->view.format);
    if (qs_options.trap)
        return false;
    if (operand->role == QS_WEIGHT_SCALE)
        return qs_options.level == QS_LEVEL_FAST && bytes > SMALL_WEIGHT_SCALE_BYTES;
    return operand->role == QS_WEIGHT && bytes > SMALL_WEIGHT_BYTES;
}

static enum qs_outcome add_operand(const struct qs_call *call,
                                   const struct qs_call_operand *operand, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    uint16_t bit = 1U << plan->operand_count;
    if (operand->role == QS_WEIGHT || operand->role == QS_WEIGHT_SCALE)
        header->weights |= bit;
    if (operand->written) {
        header->written |= bit;
    } else if (is_overwritten(call, &operand->view)) {
        plan->in_front = true;
        plan->inputs |= bit;
    } else if (may_sample(operand)) {
        header->sampled |= bit;
    } else {
        plan->inputs |= bit;
    }

    struct qs_operand *scanned = &plan->job.operands[plan->operand_count++];
    scanned->gate = operand->gate;
    scanned->label = (struct qs_label){operand->name, operand->role, operand->view.format};
    return qs_lower(&operand->view, &scanned->region);
}

/* The first element and others scattered over the weight, at the same places on every run. */
static void pick_samples(const struct qs_view *weight, const uint8_t **samples)
{
    for (uint64_t i = 0; i < QS_WEIGHT_SAMPLES; i++) {
        int64_t offset = 0;
        for (int axis = 0; axis < weight->rank; axis++) {
            uint64_t index = i * (2 * axis + 1) * 0x9E3779B1U % weight->shape[axis];
            offset += (int64_t)index * weight->stride[axis];
        }
        samples[i] = (const uint8_t *)weight->data + offset * qs_element_bytes(weight->format);
    }
}

enum qs_outcome qs_plan_call(const struct qs_call *call, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    *header = (struct qs_job_header){.traps = qs_options.trap,
                                     .quantizes = call->op->kind == QS_OP_QUANTIZE};
    plan->operand_count = 0;
    plan->inputs = 0;
    plan->in_front = qs_options.trap;

    const struct qs_view *weight = NULL;
    for (int i = 0; i < call->count; i++) {
        const struct qs_call_operand *operand = &call->operands[i];
        if (!is_present(&operand->view) || operand->is_cache)
            continue;
        if (!weight && operand->role == QS_WEIGHT && operand->view.layout == QS_STRIDED)
            weight = &operand->view;
        if (!qs_formats[operand->view.format].special ||
            (operand->written && qs_options.level < QS_LEVEL_FULL))
            continue;
        enum qs_outcome outcome = add_operand(call, operand, plan);
        if (outcome != QS_CHECKED)
            return outcome;
    }
    if (plan->operand_count == 0)
        return QS_NOTHING_TO_SCAN;

    struct qs_site site = qs_site_of(call, weight);
    header->site = site.id;
    plan->first_run = site.is_new;
    plan->closes = header->written != 0;
    if (weight) {
        header->position = site.id;
        pick_samples(weight, header->samples);
    }
    return site.id == QS_NO_SITE ? QS_OVER_LIMIT : QS_CHECKED;
}

void qs_plan_drop_outputs(struct qs_plan *plan)
{
    plan->job.header.written = 0;
}

uint64_t qs_plan_opening_tiles(const struct qs_plan *plan, bool whole_weights)
{
    uint64_t tiles = 0;
    QS_FOR_OPERANDS (i, plan->inputs)
        tiles += plan->job.operands[i].region.tiles;
    QS_FOR_OPERANDS (i, plan->job.header.sampled) {
        const struct qs_region *region = &plan->job.operands[i].region;
        tiles += whole_weights ? region->tiles : qs_window_tiles(region);
    }
    return tiles;
}

uint64_t qs_plan_closing_tiles(const struct qs_plan *plan)
{
    uint64_t tiles = 0;
    QS_FOR_OPERANDS (i, plan->job.header.written)
        tiles += plan->job.operands[i].region.tiles;
    return tiles;
}

/* In trap mode the inputs are judged before the op runs. Otherwise the whole call is judged once,
 * at its end, when it is known what became of a bad input. */
const struct qs_job *qs_plan_opening(struct qs_plan *plan, uint32_t closing_blocks)
{
    struct qs_job_header *header = &plan->job.header;
    header->opens = true;
    header->scanned = plan->inputs;
    header->closers = plan->closes && !header->traps ? closing_blocks + 1 : 0;
    return &plan->job;
}

const struct qs_job *qs_plan_closing(struct qs_plan *plan, uint32_t closing_blocks)
{
    struct qs_job_header *header = &plan->job.header;
    header->opens = false;
    header->scanned = header->written;
    header->closers = closing_blocks + !header->traps;
    return &plan->job;
}
