/* Lowers a quantizer's operands to grids. */
#include "core/checks/quantizer/plan.h"

#include <float.h>

#include "core/checks/scales/producer.h"
#include "core/plan/grids.h"
#include "core/plan/lower.h"

static const struct {
    float largest;
    float vanishing; /* a scale at or under this rounds, or is flushed, to zero */
    float clipping;  /* midway from the largest code to the one that would come next */
} ranges[QS_FORMAT_COUNT] = {
    [QS_E4M3] = {448, 0x1p-10F, 464},   [QS_E5M2] = {57344, 0x1p-17F, 61440},
    [QS_E8M0] = {0x1p127F, FLT_MIN, 0}, [QS_FP16] = {65504, 0x1p-25F, 0},
    [QS_BF16] = {FLT_MAX, FLT_MIN, 0},  [QS_FP32] = {FLT_MAX, FLT_MIN, 0},
    [QS_E2M1] = {6, 0.25F, 0},
};

static bool lower_grids(const struct qs_call *call, const struct qs_quantization *from,
                        const struct qs_job_header *header,
                        struct qs_quantizer_input *quantizer_input,
                        struct qs_quantizer_output *quantizer_output)
{
    int64_t rows = quantizer_input->rows, columns = quantizer_input->columns;
    bool splits_byte = qs_formats[call->operands[from->result].view.format].bits == 4 &&
                       quantizer_input->block % 2;
    *quantizer_output = (struct qs_quantizer_output){.scales.format = QS_FP32};
    return !splits_byte &&
           qs_lower_grid(&call->operands[from->source], rows, columns, header,
                         &quantizer_input->source) &&
           qs_lower_grid(&call->operands[from->result], rows, columns, header,
                         &quantizer_output->result) &&
           (from->scales == QS_NO_OPERAND ||
            (call->operands[from->scales].is_cache == call->operands[from->result].is_cache &&
             qs_lower_grid(&call->operands[from->scales], rows, quantizer_input->row_blocks, header,
                           &quantizer_output->scales)));
}

static enum qs_outcome add_quantizer_input(const struct qs_call *call, int number,
                                           struct qs_plan *plan)
{
    const struct qs_quantization *from = &call->traits.quantizations[number];
    const struct qs_call_operand *source = &call->operands[from->source];
    enum qs_format result = call->operands[from->result].view.format;
    if (!ranges[result].largest || result == QS_E8M0 || !qs_formats[from->scale_format].special ||
        !qs_formats[source->view.format].special || source->view.format == QS_E8M0)
        return QS_BAD_DTYPE;
    if (from->is_static && !ranges[result].clipping)
        return QS_BAD_DTYPE;
    int64_t columns = source->view.shape[source->view.rank - 1];
    int64_t rows = qs_view_elements(&source->view) / columns;
    int64_t block = from->block < columns ? from->block : columns;
    int64_t row_blocks = (int64_t)qs_divide_up(columns, block);
    if (plan->operand_count + 2 > QS_MAX_OPERANDS || columns > INT32_MAX ||
        rows * row_blocks * (int64_t)qs_divide_up(block, 128) > INT32_MAX)
        return QS_OVER_LIMIT;

    struct qs_operand *pair = &plan->job.operands[plan->operand_count];
    enum qs_outcome outcome = qs_lower(source, plan->job.header.row_count, &pair[0]);
    if (outcome != QS_CHECKED)
        return outcome;
    float largest_code = ranges[from->code_format].largest;
    pair[0].quantizer_input = (struct qs_quantizer_input){
        .rows = (uint32_t)rows,
        .columns = (uint32_t)columns,
        .block = (uint32_t)block,
        .row_blocks = (uint32_t)row_blocks,
        .global = from->global,
        .global_stride = from->global_count > 1,
        .global_number = (float)from->global_number,
        .full_range = largest_code * ranges[from->scale_format].largest,
        .scale_limit = largest_code * ranges[from->scale_format].vanishing,
        .result_limit = from->scales == QS_NO_OPERAND ? 2 * ranges[result].vanishing : 0,
        .epsilon = (float)from->epsilon,
        .global_form = from->global_form,
        .number = (uint8_t)number,
        .has_codes = result == from->code_format && qs_formats[result].bits <= 8};
    if (from->is_static) {
        pair[0].quantizer_input.full_range = largest_code;
        pair[0].quantizer_input.result_limit = ranges[result].vanishing;
        pair[0].quantizer_input.clip_limit = ranges[result].clipping;
    }
    pair[1] = (struct qs_operand){.label = from->global_label,
                                  .shape = {{from->global_count}, 1, QS_NO_AXIS}};
    if ((from->global_count > 1 && from->global_count != rows) ||
        !lower_grids(call, from, &plan->job.header, &pair[0].quantizer_input,
                     &pair[1].quantizer_output))
        return QS_BAD_LAYOUT;
    if (from->scales != QS_NO_OPERAND && !call->operands[from->scales].is_cache)
        pair[1].quantizer_output.scale_reach = call->operands[from->scales].use.reach;
    pair[0].quantizer_input.records_samples =
        number == 0 && pair[0].quantizer_input.has_codes && !call->operands[from->result].is_cache;
    if (pair[0].quantizer_input.records_samples)
        qs_remember_producer(pair, plan->job.header.site);
    plan->compared |= 1U << plan->operand_count;
    plan->operand_count += 2;
    return QS_CHECKED;
}

enum qs_outcome qs_plan_quantizer_checks(const struct qs_call *call, struct qs_plan *plan)
{
    if (!plan->closes)
        return QS_CHECKED;
    enum qs_outcome outcome = call->traits.quantizations_outcome;
    for (int i = 0; i < call->traits.quantization_count && outcome == QS_CHECKED; i++) {
        const struct qs_view *source = &call->operands[call->traits.quantizations[i].source].view;
        int scales = call->traits.quantizations[i].scales;
        if (scales != QS_NO_OPERAND &&
            qs_mismatch_is_error(call->operands[scales].shape_mismatch.cause))
            continue;
        if (source->data && qs_view_elements(source) > 0 && !qs_is_overwritten(call, source))
            outcome = add_quantizer_input(call, i, plan);
    }
    return outcome;
}
