/* Finds out whether a call is a dense product, and which of its factors need not be read. */
#include "core/plan/product.h"

#include "core/plan/plan.h"

/* A smaller input is read in the time that a look at the column takes, unless the output's scan
 * hides that. */
enum { LARGE_INPUT_BYTES = 24 << 20, LARGE_BESIDE_OUTPUT_BYTES = 8 << 20 };

/* Whether its rule makes each output a sum over a whole row of the input and of the weight. */
static bool is_plain_product(const struct qs_call *call)
{
    const struct qs_multiplication *product = &call->traits.multiplication;
    return call->op->kind == QS_OP_GEMM && qs_is_recomputable(product) &&
           !product->quantizes_input && !product->splits &&
           product->rows.source == QS_ROWS_OF_BATCH;
}

/* The slot of the product's input if its rows follow one another, or -1. */
static int large_input_of(const struct qs_call *call, const struct qs_plan *plan)
{
    const struct qs_job_header *header = &plan->job.header;
    uint64_t large = plan->scans_outputs ? LARGE_BESIDE_OUTPUT_BYTES : LARGE_INPUT_BYTES;
    QS_FOR_OPERANDS (i, header->read & ~header->constants) {
        const struct qs_operand *operand = &plan->job.operands[i];
        if (plan->sources[i] == call->traits.multiplication.input && operand->region.flat &&
            operand->row_span && !operand->gate && operand->region.run_bytes > large)
            return (int)i;
    }
    return -1;
}

bool qs_has_large_input(const struct qs_call *call, const struct qs_plan *plan)
{
    return is_plain_product(call) && large_input_of(call, plan) >= 0;
}

/* Null unless it is a matrix that can show NaN, with a row for each of the input's. */
static const struct qs_view *dense_output(const struct qs_call *call, const struct qs_plan *plan)
{
    const struct qs_multiplication *product = &call->traits.multiplication;
    const struct qs_view *input = &call->operands[product->input].view;
    const struct qs_view *weight = &call->operands[product->weight].view;
    const struct qs_view *output = &call->operands[product->output].view;
    int64_t rows = (int64_t)plan->job.header.row_count;
    bool is_dense = qs_is_present(output) && qs_formats[output->format].bits >= 16 &&
                    qs_formats[output->format].special && input->rank == 2 && weight->rank == 2 &&
                    output->rank == 2 && input->shape[0] == rows && output->shape[0] == rows;
    return is_dense ? output : NULL;
}

static void look_at_column(const struct qs_view *output, int input, struct qs_plan *plan)
{
    plan->job.header.column = (struct qs_output_column){
        output->data, output->stride[0] * qs_element_bytes(output->format),
        qs_codes_of(output->format), (uint16_t)(1U << input)};
}

/* A bad output has the weight scanned whole in the same run. */
static void sample_weight(const struct qs_call *call, struct qs_plan *plan)
{
    const struct qs_job_header *header = &plan->job.header;
    QS_FOR_OPERANDS (i, header->is_deep && header->written ? header->weights : 0)
        if (plan->sources[i] == call->traits.multiplication.weight)
            qs_plan_sample_if_large(plan, (int)i);
}

void qs_rely_on_product(const struct qs_call *call, struct qs_plan *plan)
{
    const struct qs_view *output =
        is_plain_product(call) && !plan->in_front ? dense_output(call, plan) : NULL;
    if (!output)
        return;
    int input = large_input_of(call, plan);
    if (input >= 0)
        look_at_column(output, input, plan);
    sample_weight(call, plan);
}
