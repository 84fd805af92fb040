/* Plans and words the recomputation of a dense GEMM's outputs. */
#include "device/checks/gemm.h"

#include "base/json.h"
#include "core/log/wording.h"
#include "core/plan/checks.h"
#include "core/plan/scaled_tensor.h"

/* Kernels with block scales move their sums to FP32 after each block. cuBLASLt does not say how
 * often it does unless it is told to be fast. */
enum { TERMS_BETWEEN_PROMOTIONS = 512 };

static const struct qs_call_operand *operand_at(const struct qs_call *call, int index)
{
    return index == QS_NO_OPERAND ? NULL : &call->operands[index];
}

/* A thread's terms must share their scales. */
static bool lower_factor(const struct qs_call *call, int data, int scale,
                         struct qs_scaled_tensor *scaled)
{
    const struct qs_call_operand *values = &call->operands[data];
    struct qs_operand lowered;
    if (values->view.format == QS_INT4 || qs_is_overwritten(call, &values->view) ||
        (scale != QS_NO_OPERAND && !call->operands[scale].view.data) ||
        !qs_lower_scaled_tensor(values, operand_at(call, scale), &lowered))
        return false;
    *scaled = lowered.scaled;
    /* One scale for a whole batch has made it one matrix. */
    if (scaled->flags & QS_PER_MATRIX && values->view.rank == 3 &&
        scaled->matrix_rows == scaled->rows) {
        scaled->matrix_rows = scaled->block_rows = scaled->rows / values->view.shape[0];
        scaled->scales.group_rows = scaled->rows;
        scaled->scales.row_stride = 0;
    }
    return scaled->block_columns == scaled->columns || scaled->block_columns % QS_CHUNK_BYTES == 0;
}

static bool lower_ends(const struct qs_call *call, int64_t rows, int64_t columns,
                       struct qs_gemm_args *to)
{
    const struct qs_multiplication *from = &call->traits.multiplication;
    const struct qs_call_operand *output = &call->operands[from->output];
    const struct qs_call_operand *bias = operand_at(call, from->bias);
    const struct qs_call_operand *alpha = operand_at(call, from->alpha);
    to->alpha = alpha ? alpha->view.data : NULL;
    to->alpha_number = (float)from->alpha_number;
    return qs_formats[output->view.format].bits >= 16 && rows * columns <= UINT32_MAX &&
           output->view.shape[output->view.rank - 1] == columns &&
           qs_lower_grid(output, rows, columns, NULL, &to->output) &&
           (!bias || (qs_view_elements(&bias->view) == columns &&
                      qs_lower_grid(bias, 1, columns, NULL, &to->bias))) &&
           (!alpha || (alpha->view.data && alpha->view.format == QS_FP32 &&
                       qs_view_elements(&alpha->view) == 1));
}

enum qs_outcome qs_gemm_plan(const struct qs_call *call, struct qs_plan *plan)
{
    const struct qs_multiplication *from = &call->traits.multiplication;
    if (!from->is_known)
        return QS_NOTHING_TO_SCAN;
    struct qs_gemm_args args = {0};
    const struct qs_scaled_tensor *input = &args.input, *weight = &args.weight;
    if (!lower_factor(call, from->input, from->input_scale, &args.input) ||
        !lower_factor(call, from->weight, from->weight_scale, &args.weight))
        return QS_BAD_LAYOUT;
    uint32_t weights = qs_matrices(weight);
    if (input->flags & QS_DATA_IS_SWAPPED || input->columns != weight->columns ||
        (weights > 1 && weights != qs_matrices(input)) ||
        !lower_ends(call, input->rows, weight->matrix_rows, &args))
        return QS_BAD_LAYOUT;
    uint32_t block = qs_least(input->block_columns, weight->block_columns);
    args.short_sums = from->promotes ? qs_least(block, TERMS_BETWEEN_PROMOTIONS) : block;

    struct qs_operand output;
    qs_lower_label(&call->operands[from->output], &output);
    int slot = qs_plan_args(plan, &output, &args, sizeof args, 0);
    int number = qs_plan_check(plan, QS_CHECK_GEMM, slot, QS_POST_OP, QS_PRODUCT_SAMPLES);
    if (number < 0)
        return QS_OVER_LIMIT;
    /* A sample is a long chain of loads, however little it reads. */
    plan->unbudgeted |= 1U << number;
    return QS_CHECKED;
}

void qs_gemm_text(const struct qs_record *record, struct qs_line *line)
{
    const struct qs_gemm_payload *payload = QS_PAYLOAD(gemm, record);
    qs_put_difference(line, record,
                      "sampled outputs differ from an FP32 product of the same operands");
    qs_put(line,
           "  The worst is off by %.3g of its size, beyond what rounding explains.\n"
           "  Next: try another back end or tactic at this shape. If it comes and goes, "
           "suspect a race.\n",
           payload->worst);
}

void qs_gemm_json(const struct qs_record *record, struct qs_line *line)
{
    const struct qs_gemm_payload *payload = QS_PAYLOAD(gemm, record);
    qs_put_difference_json(line, record);
    qs_put_json_number(line, "error", payload->worst);
}
