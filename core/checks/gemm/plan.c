/* Lowers a GEMM to the three operands that device/checks/gemm.h reads. */
#include "core/checks/gemm/plan.h"

#include "core/options.h"
#include "core/plan/grids.h"
#include "core/plan/lower.h"
#include "core/plan/scaled_tensor.h"

/* Kernels with block scales move their sums to FP32 after each block. cuBLASLt does not say how
 * often it does unless it is told to be fast. */
enum { TERMS_BETWEEN_PROMOTIONS = 512, MOST_RESULTS = 2 };

static const struct qs_call_operand *operand_at(const struct qs_call *call, int index)
{
    return index == QS_NO_OPERAND ? NULL : &call->operands[index];
}

/* A lane's terms must share their scales. */
static bool lower_factor(const struct qs_call *call, int data, int scale, struct qs_operand *to)
{
    const struct qs_call_operand *values = &call->operands[data];
    const struct qs_scaled_tensor *scaled = &to->scaled;
    if (values->view.format == QS_INT4 || qs_is_overwritten(call, &values->view) ||
        (scale != QS_NO_OPERAND && !call->operands[scale].view.data) ||
        !qs_lower_scaled_tensor(values, operand_at(call, scale), to))
        return false;
    /* One scale for a whole batch has made it one matrix. */
    if (scaled->flags & QS_PER_MATRIX && values->view.rank == 3 &&
        scaled->matrix_rows == scaled->rows) {
        to->scaled.matrix_rows = to->scaled.block_rows = scaled->rows / values->view.shape[0];
        to->scaled.scales.group_rows = scaled->rows;
        to->scaled.scales.row_stride = 0;
    }
    return scaled->block_columns == scaled->columns || scaled->block_columns % QS_CHUNK_BYTES == 0;
}

static bool lower_ends(const struct qs_call *call, int64_t rows, int64_t columns,
                       struct qs_operand *to)
{
    const struct qs_multiplication *from = &call->traits.multiplication;
    const struct qs_call_operand *output = &call->operands[from->output];
    const struct qs_call_operand *bias = operand_at(call, from->bias);
    const struct qs_call_operand *alpha = operand_at(call, from->alpha);
    qs_lower_label(output, to);
    to->product = (struct qs_gemm){.alpha = alpha ? alpha->view.data : NULL,
                                   .alpha_number = (float)from->alpha_number};
    return qs_formats[output->view.format].bits >= 16 && rows * columns <= UINT32_MAX &&
           output->view.shape[output->view.rank - 1] == columns &&
           qs_lower_grid(output, rows, columns, NULL, &to->product.output) &&
           (!bias || (qs_view_elements(&bias->view) == columns &&
                      qs_lower_grid(bias, 1, columns, NULL, &to->product.bias))) &&
           (!alpha || (alpha->view.data && alpha->view.format == QS_FP32 &&
                       qs_view_elements(&alpha->view) == 1));
}

void qs_plan_product(const struct qs_call *call, struct qs_plan *plan)
{
    const struct qs_multiplication *from = &call->traits.multiplication;
    struct qs_operand *to = &plan->job.operands[plan->operand_count];
    if (qs_options.level < QS_LEVEL_DEEP || !from->is_known ||
        plan->operand_count + 3 + (call->expects_results ? MOST_RESULTS : 0) > QS_MAX_OPERANDS ||
        !lower_factor(call, from->input, from->input_scale, &to[0]) ||
        !lower_factor(call, from->weight, from->weight_scale, &to[1]))
        return;
    const struct qs_scaled_tensor *input = &to[0].scaled, *weight = &to[1].scaled;
    uint32_t weights = weight->rows / weight->matrix_rows;
    if (input->flags & QS_DATA_IS_SWAPPED || input->columns != weight->columns ||
        (weights > 1 && weights != input->rows / input->matrix_rows) ||
        !lower_ends(call, input->rows, weight->matrix_rows, &to[2]))
        return;
    uint32_t block = qs_least(input->block_columns, weight->block_columns);
    to[2].product.short_sums = from->promotes ? qs_least(block, TERMS_BETWEEN_PROMOTIONS) : block;
    plan->operand_count += 3;
    plan->product = plan->operand_count - 1;
}
