/* Plans the check of scales' values: it finds each scale's data, and picks what to look
 * for. */
#include "device/checks/scales.h"

#include "core/options.h"
#include "core/plan/checks.h"
#include "core/plan/quantizer.h"
#include "core/plan/repacked_weight.h"
#include "core/plan/scaled_tensor.h"

enum { LARGEST_EVERY_RUN_BYTES = 1 << 20 };

/* The scales of the last masked quantizer, whose own check speaks for the GEMM that reads them. */
static _Thread_local const void *last_written_scales;

/* The scales of integer weights may be negative, padded with zeros, or zero points. */
static bool has_integer_weight(const struct qs_call *call)
{
    for (int i = 0; i < call->count; i++)
        if (call->operands[i].role == QS_WEIGHT && call->operands[i].view.format == QS_INT4)
            return true;
    return false;
}

static bool is_compared(const struct qs_call *call, const struct qs_call_operand *scale)
{
    for (int i = 0; qs_options.level >= QS_LEVEL_FULL && i < call->traits.quantization_count; i++)
        if (call->traits.quantizations[i].global == scale->view.data)
            return true;
    return false;
}

/* A row's one word may hold a scale or four. Its first byte covers the first 32 values either way.
 */
static bool lower_first_bytes(const struct qs_call_operand *data,
                              const struct qs_call_operand *scale, struct qs_operand *to)
{
    struct qs_call_operand start = *data;
    int last = data->view.rank - 1;
    start.view.shape[last] = 32 / qs_values_per_element(&data->view);
    if (scale->view.format != QS_E8M0 || data->view.stride[last] != 1 ||
        data->view.shape[last] <= start.view.shape[last] ||
        data->view.shape[last] > 4 * start.view.shape[last] || scale->use.granularity.kind ||
        !qs_lower_scaled_tensor(&start, scale, to))
        return false;
    qs_lower_label(data, to);
    return to->scaled.order == QS_IN_WORDS;
}

static bool lower_with_data(const struct qs_call *call, const struct qs_call_operand *scale,
                            struct qs_operand *to)
{
    const struct qs_call_operand *data = qs_data_of_scale(call, scale);
    bool has_scaled_tensor =
        data && (qs_lower_scaled_tensor(data, scale, to) || lower_first_bytes(data, scale, to));
    if (scale->role == QS_WEIGHT_SCALE && has_integer_weight(call))
        return has_scaled_tensor && scale->view.format == QS_FP32 &&
               to->scaled.flags & QS_PER_MATRIX;
    return has_scaled_tensor ||
           (!qs_is_narrow_scale(scale->view.format) && qs_lower_lone_scale(scale, to));
}

static bool may_be_sharded(const struct qs_scaled_tensor *scaled)
{
    return scaled->data.format == QS_E4M3 && !qs_is_narrow_scale(scaled->scales.format) &&
           scaled->block_columns == scaled->columns && scaled->matrix_rows % 2 == 0 &&
           (scaled->block_rows == 1 || scaled->block_rows == scaled->matrix_rows / 2);
}

static bool can_count_codes(const struct qs_scaled_tensor *scaled)
{
    bool has_one_scale = scaled->data.format == QS_E4M3 && scaled->block_rows == scaled->rows &&
                         scaled->block_columns == scaled->columns && scaled->flags & QS_PER_MATRIX;
    bool is_nvfp4 = scaled->data.format == QS_E2M1 && scaled->scales.format == QS_E4M3 &&
                    scaled->block_rows == 1 && scaled->block_columns == QS_CHUNK_BYTES;
    return qs_options.level >= QS_LEVEL_FULL && (has_one_scale || is_nvfp4) &&
           !(scaled->flags & QS_DATA_IS_SWAPPED) &&
           (uint64_t)scaled->rows * scaled->columns <= INT32_MAX;
}

static void pick_checks(const struct qs_call *call, const struct qs_call_operand *scale,
                        struct qs_operand *operand, bool *counts_codes)
{
    struct qs_scaled_tensor *scaled = &operand->scaled;
    scaled->power_of_two_from = scale->use.power_of_two_from;
    if (scale->is_asserted && scale->view.format == QS_FP32)
        scaled->flags |= QS_IS_ASSERTED;
    if (scale->use.granularity.kind || scale->view.rank > operand->shape.rank)
        scaled->flags |= QS_PLACES_ARE_EXACT;
    if (!scaled->data.base || (call->op->kind != QS_OP_GEMM && call->op->kind != QS_OP_MOE))
        return;
    if (operand->label.role == QS_WEIGHT) {
        scaled->flags |=
            scale->role == QS_WEIGHT_SCALE && may_be_sharded(scaled) ? QS_MAY_BE_SHARDED : 0;
    } else if (qs_quantizer_of(scaled) || scale->view.data == last_written_scales) {
        scaled->flags |= QS_UNDERFLOW_SEEN;
    } else if (!*counts_codes && can_count_codes(scaled)) {
        scaled->flags |= QS_COUNTS_CODES;
        *counts_codes = true;
    }
}

static bool add(struct qs_plan *plan, struct qs_operand *lowered, uint32_t scale, int reserved)
{
    lowered->scaled.scale_operand = (uint8_t)scale;
    int slot = qs_plan_args(plan, lowered, &lowered->scaled, sizeof lowered->scaled, reserved);
    if (qs_plan_check(plan, QS_CHECK_SCALES, slot, QS_PRE_OP, 0) < 0)
        return false;
    plan->job.header.scaled_tensors |= 1U << slot;
    plan->job.header.checked_scales |= 1U << scale;
    return true;
}

/* The codes of a masked quantizer that no `quantizes` line holds to their source. */
static const struct qs_call_operand *masked_result_of(const struct qs_call *call,
                                                      const struct qs_call_operand *scale)
{
    if (scale->role != QS_OUTPUT_SCALE || call->op->kind != QS_OP_QUANTIZE ||
        call->traits.rows.source != QS_ROWS_COUNTS || call->traits.quantization_count)
        return NULL;
    for (const struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++)
        if (x->role == QS_OUTPUT && qs_formats[x->view.format].bits <= 8)
            return x;
    return NULL;
}

/* What finds no room here is left out. Returns whether anything was planned. */
static bool plan_in_spare_slots(const struct qs_call *call, struct qs_plan *plan, int reserved)
{
    const struct qs_job_header *header = &plan->job.header;
    int before = plan->operand_count;
    uint32_t unchecked = ~header->checked_scales;
    QS_FOR_OPERANDS (i, (header->weights | header->written) & ~header->caches) {
        const struct qs_call_operand *scale = &call->operands[plan->sources[i]];
        const struct qs_call_operand *codes = masked_result_of(call, scale);
        struct qs_operand lowered;
        if (codes && qs_lower_scaled_tensor(codes, scale, &lowered) &&
            add(plan, &lowered, i, reserved))
            last_written_scales = scale->view.data;
        if (scale->role != QS_WEIGHT_SCALE || scale->use.is_factor)
            continue;
        if (qs_lower_scale_indices(scale, &lowered))
            add(plan, &lowered, i, reserved);
        codes = qs_data_of_scale(call, scale);
        if (unchecked >> i & 1 && codes && codes->view.format == QS_INT4 &&
            qs_lower_repacked_weight(codes, scale, &lowered))
            add(plan, &lowered, i, reserved);
    }
    return plan->operand_count > before;
}

enum qs_outcome qs_scales_plan(const struct qs_call *call, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    int quantizers = call->expects_results ? QS_MAX_QUANTIZATIONS : call->traits.quantization_count;
    int reserved = qs_slots_for_results(call) + 2 * quantizers;
    enum qs_outcome outcome = QS_NOTHING_TO_SCAN;
    bool counts_codes = false;
    QS_FOR_OPERANDS (i, header->read) {
        const struct qs_region *region = &plan->job.operands[i].region;
        const struct qs_call_operand *scale = &call->operands[plan->sources[i]];
        struct qs_operand lowered;
        if (!qs_is_scale(scale->role) || scale->role == QS_OUTPUT_SCALE || scale->use.is_factor ||
            is_compared(call, scale))
            continue;
        if (!lower_with_data(call, scale, &lowered)) {
            outcome = has_integer_weight(call) ? outcome : QS_BAD_LAYOUT;
            continue;
        }
        pick_checks(call, scale, &lowered, &counts_codes);
        if (!add(plan, &lowered, i, reserved))
            return QS_OVER_LIMIT;
        outcome = qs_graver_outcome(outcome, QS_CHECKED);
        if (lowered.scaled.flags & QS_IS_ASSERTED)
            plan->asserts_from = scale->use.power_of_two_from;
        bool needs_exponents = scale->use.power_of_two_from == 1;
        if (scale->view.format == QS_FP32 && region->flat &&
            region->run_bytes <= LARGEST_EVERY_RUN_BYTES &&
            (header->constants >> i & 1 || needs_exponents || region->run_bytes == sizeof(float)))
            header->every_run_scales |= 1U << i;
        header->exponents |= needs_exponents << i;
    }
    if (call->op->kind != QS_OP_OTHER)
        last_written_scales = NULL;
    return plan_in_spare_slots(call, plan, reserved) ? qs_graver_outcome(outcome, QS_CHECKED)
                                                     : outcome;
}
