/* Finds each scale's data, and picks what device/checks/scales/scale_check.h is to look for. */
#include "core/checks/scales/plan.h"

#include "core/checks/scales/producer.h"
#include "core/options.h"
#include "core/plan/scaled_tensor.h"
#include "device/format/thresholds.h"

enum { LARGEST_EVERY_RUN_BYTES = 1 << 20, MOST_RESULTS = 2 };

/* Without `of=`, a scale belongs to the only matrix of its sort. A single scale needs any. */
static const struct qs_call_operand *data_of(const struct qs_call *call,
                                             const struct qs_call_operand *scale)
{
    if (scale->use.of)
        return &call->operands[scale->use.of - 1];
    bool is_single = qs_view_elements(&scale->view) == 1;
    bool multiplies = call->op->kind == QS_OP_GEMM || call->op->kind == QS_OP_MOE;
    if (scale->role >= QS_Q_SCALE || !(is_single || multiplies))
        return NULL;
    enum qs_role role = scale->role == QS_WEIGHT_SCALE ? QS_WEIGHT : QS_INPUT;
    const struct qs_call_operand *found = NULL;
    for (const struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++) {
        if (x->role != role || (multiplies && qs_formats[x->view.format].bits > 8))
            continue;
        if (found)
            return is_single ? found : NULL;
        found = x;
    }
    return found;
}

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

static bool pair(const struct qs_call *call, const struct qs_call_operand *scale,
                 struct qs_operand *to)
{
    const struct qs_call_operand *data = data_of(call, scale);
    bool has_scaled_tensor = data && qs_lower_scaled_tensor(data, scale, to);
    if (scale->role == QS_WEIGHT_SCALE && has_integer_weight(call))
        return has_scaled_tensor && scale->view.format == QS_FP32 &&
               to->scaled.flags & QS_PER_MATRIX;
    return has_scaled_tensor ||
           (!qs_is_narrow_scale(scale->view.format) && qs_lower_lone_scale(scale, to));
}

static bool may_be_sharded(const struct qs_scaled_tensor *scaled)
{
    return scaled->data.format == QS_E4M3 && scaled->block_columns == scaled->columns &&
           scaled->matrix_rows % 2 == 0 &&
           (scaled->block_rows == 1 || scaled->block_rows == scaled->matrix_rows / 2);
}

static bool can_count_codes(const struct qs_scaled_tensor *scaled)
{
    return qs_options.level >= QS_LEVEL_FULL && scaled->data.format == QS_E4M3 &&
           scaled->block_rows == scaled->rows && scaled->block_columns == scaled->columns &&
           scaled->flags == QS_PER_MATRIX && (uint64_t)scaled->rows * scaled->columns <= INT32_MAX;
}

static void pick_checks(const struct qs_call *call, const struct qs_call_operand *scale,
                        struct qs_plan *plan, bool *counts_codes)
{
    struct qs_operand *operand = &plan->job.operands[plan->operand_count];
    struct qs_scaled_tensor *scaled = &operand->scaled;
    scaled->power_of_two_from = scale->use.power_of_two_from;
    if (!scaled->data.base || (call->op->kind != QS_OP_GEMM && call->op->kind != QS_OP_MOE))
        return;
    if (operand->label.role == QS_WEIGHT) {
        scaled->flags |=
            scale->role == QS_WEIGHT_SCALE && may_be_sharded(scaled) ? QS_MAY_BE_SHARDED : 0;
    } else if (qs_plan_producer_check(call, scale, plan)) {
        scaled->flags |= QS_UNDERFLOW_SEEN;
    } else if (!*counts_codes && can_count_codes(scaled)) {
        scaled->flags |= QS_COUNTS_CODES;
        *counts_codes = true;
    }
}

static const struct qs_call_operand *origin_of(const struct qs_call *call,
                                               const struct qs_operand *operand)
{
    const struct qs_call_operand *from = call->operands;
    while (from->name != operand->label.name || from->written)
        from++;
    return from;
}

void qs_plan_scale_checks(const struct qs_call *call, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    int room = QS_MAX_OPERANDS - (call->expects_results ? MOST_RESULTS + 2 * QS_MAX_QUANTIZATIONS
                                                        : 2 * call->traits.quantization_count);
    bool counts_codes = false;
    QS_FOR_OPERANDS (i, header->read) {
        const struct qs_region *region = &plan->job.operands[i].region;
        const struct qs_call_operand *scale = origin_of(call, &plan->job.operands[i]);
        if (plan->operand_count >= room || !qs_is_scale(scale->role) ||
            scale->role == QS_OUTPUT_SCALE || scale->use.is_factor || is_compared(call, scale) ||
            !pair(call, scale, &plan->job.operands[plan->operand_count]))
            continue;
        plan->job.operands[plan->operand_count].scaled.scale_operand = i;
        pick_checks(call, scale, plan, &counts_codes);
        header->scaled_tensors |= 1U << plan->operand_count++;
        header->checked_scales |= 1U << i;
        bool needs_exponents = scale->use.power_of_two_from == 1;
        if (scale->view.format == QS_FP32 && region->flat &&
            region->run_bytes <= LARGEST_EVERY_RUN_BYTES &&
            (header->constants >> i & 1 || needs_exponents || region->run_bytes == sizeof(float)))
            header->every_run_scales |= 1U << i;
        header->exponents |= needs_exponents << i;
    }
}
