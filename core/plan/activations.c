/* Lowers the factors and the output of a multiplication, and works out how its rows are found. */
#include "core/plan/activations.h"

#include "core/plan/scaled_tensor.h"

/* Scales that start at an offset for each group have more rows than their data. */
static bool take_all_rows(struct qs_call_operand *scale)
{
    struct qs_view *view = &scale->view;
    if (view->layout != QS_SWIZZLED_128X4 || view->rank != 2 || view->shape[1] < 1)
        return false;
    int64_t row_bytes = qs_round_up(view->shape[1], 4) * qs_element_bytes(view->format);
    view->shape[0] = scale->use.reach / row_bytes / 128 * 128;
    return true;
}

static bool lower_factor(const struct qs_call *call, bool is_input, struct qs_scaled_tensor *scaled)
{
    const struct qs_multiplication *from = &call->traits.multiplication;
    const struct qs_call_operand *values = &call->operands[is_input ? from->input : from->weight];
    const struct qs_call_operand *passed =
        qs_operand_at(call, is_input ? from->input_scale : from->weight_scale);
    struct qs_call_operand scale = passed ? *passed : (struct qs_call_operand){0};
    if (from->has_transposed_scales && scale.view.rank > 1) {
        qs_swap_last_axes(&scale.view);
        scale.has_token_axis = false;
    }
    bool has_starts = from->has_spaced_scales || from->rows.lists[QS_SCALE_STARTS_LIST].count;
    struct qs_operand lowered;
    if (values->view.format == QS_INT4 || qs_is_overwritten(call, &values->view) ||
        (passed && !scale.view.data) || (is_input && has_starts && !take_all_rows(&scale)) ||
        !qs_lower_scaled_tensor(values, passed ? &scale : NULL, &lowered))
        return false;
    *scaled = lowered.scaled;
    scaled->power_of_two_from = scale.use.power_of_two_from;
    /* One scale for a whole batch has made it one matrix. */
    if (scaled->flags & QS_PER_MATRIX && values->view.rank == 3 &&
        scaled->matrix_rows == scaled->rows) {
        scaled->matrix_rows = scaled->block_rows = scaled->rows / values->view.shape[0];
        scaled->scales.group_rows = scaled->rows;
        scaled->scales.row_stride = 0;
    }
    return !(is_input && has_starts) || (scaled->block_rows == 1 && values->view.rank == 2);
}

bool qs_lower_weight(const struct qs_call *call, struct qs_scaled_tensor *to)
{
    return !call->traits.multiplication.is_packed && lower_factor(call, false, to);
}

static bool lower_output(const struct qs_call *call, struct qs_activations *to)
{
    const struct qs_multiplication *from = &call->traits.multiplication;
    const struct qs_call_operand *output = &call->operands[from->output];
    if (!qs_is_present(&output->view) || qs_formats[output->view.format].bits < 16 ||
        from->splits > UINT8_MAX)
        return false;
    int64_t columns = output->view.shape[output->view.rank - 1];
    int64_t rows = qs_view_elements(&output->view) / columns;
    to->splits = from->splits ? from->splits : 1;
    to->output_rows = rows / to->splits;
    to->output_columns = columns;
    return rows <= INT32_MAX && columns <= INT32_MAX && rows % to->splits == 0 &&
           qs_lower_grid(output, rows, columns, NULL, &to->output);
}

/* With no lists, the weight is one matrix, or has one for each matrix of the input. */
static bool lower_batch(const struct qs_view *input, const struct qs_view *weight,
                        struct qs_activations *to)
{
    bool is_batched = weight->rank == 3 && input->rank == 3 && weight->shape[0] == input->shape[0];
    to->stack = is_batched && weight->stride[0] ? weight->shape[0] : 1;
    to->positions = to->routes = to->input.rows;
    to->tile = to->input.rows / (is_batched ? input->shape[0] : 1);
    return to->output_rows == to->input.rows ||
           (to->stack == 1 && to->output_rows > to->input.rows);
}

static uint32_t at_most(uint64_t one, uint64_t other)
{
    return one < other ? one : other;
}

static bool lower_list(const struct qs_multiplication *from, struct qs_activations *to)
{
    to->positions = to->lists[0].count;
    to->tile = from->tile ? (uint32_t)from->tile : qs_listed_tile(to->lists);
    to->flags |=
        from->has_sorted_input ? QS_SORTED_INPUT | QS_TOKENS_IN_OUTPUT : QS_TOKENS_IN_INPUT;
    to->flags |= from->has_sorted_output ? QS_SORTED_OUTPUT : 0;
    /* Only an operand that the list numbers can tell which of its items are padding. */
    to->routes = from->has_sorted_output ? INT32_MAX : to->output_rows;
    if (!from->has_sorted_input)
        to->routes = at_most(to->routes, (uint64_t)to->input.rows * to->top_k);
    return !(from->has_sorted_input && from->has_sorted_output) && to->lists[1].count &&
           to->lists[2].count;
}

static bool lower_groups(const struct qs_multiplication *from, const struct qs_view *weight,
                         struct qs_activations *to)
{
    const struct qs_indices *lists = to->lists;
    memcpy(to->lists, from->rows.lists, sizeof to->lists);
    to->stack = weight->rank > 2 ? at_most(weight->shape[0], INT32_MAX) : 1;
    to->positions = to->routes = to->output_rows;
    to->flags |= from->has_spaced_scales ? QS_SPACED_SCALES : 0;
    if (!lists[0].count || !to->stack)
        return false;
    switch (to->source) {
    case QS_ROWS_LISTED:
        return lower_list(from, to);
    case QS_ROWS_GROUPS:
        to->flags |= from->top_k ? QS_TOKENS_IN_INPUT : 0;
        return true;
    case QS_ROWS_COUNTS:
        to->tile = to->input.rows / lists[0].count;
        return to->input.rows == to->output_rows && to->input.rows % lists[0].count == 0;
    case QS_ROWS_BELOW:
        if (lists[QS_SCATTER_LIST].count)
            to->positions = to->routes = lists[QS_SCATTER_LIST].count;
        to->flags |= lists[QS_GATHER_LIST].count    ? QS_TOKENS_IN_INPUT
                     : lists[QS_SCATTER_LIST].count ? QS_TOKENS_IN_OUTPUT
                                                    : 0;
        to->top_k = lists[QS_GATHER_LIST].count ? to->top_k : 1;
        return to->stack == 1 || lists[0].count - to->stack <= 1;
    default:
        return to->source == QS_ROWS_RANGES && lists[1].count;
    }
}

/* The kernels index these as flat arrays. */
static bool is_flat(const struct qs_view *view)
{
    return qs_is_present(view) && qs_view_is_dense(view) && view->layout == QS_STRIDED &&
           (uintptr_t)view->data % qs_element_bytes(view->format) == 0;
}

static bool lower_alpha(const struct qs_view *alpha, struct qs_activations *to)
{
    int64_t count = qs_view_elements(alpha);
    to->alpha = alpha->data;
    to->flags |= count > 1 ? QS_ALPHA_PER_MATRIX : 0;
    return is_flat(alpha) && alpha->format == QS_FP32 &&
           (count == 1 || (count == to->stack && to->source != QS_ROWS_OF_BATCH));
}

static bool lower_routing(const struct qs_view *routing, struct qs_activations *to)
{
    to->routing = routing->data;
    to->routing_format = routing->format;
    to->routes = at_most(to->routes, qs_view_elements(routing));
    return is_flat(routing) && qs_formats[routing->format].bits >= 16;
}

bool qs_lower_activations(const struct qs_call *call, struct qs_activations *to)
{
    const struct qs_multiplication *from = &call->traits.multiplication;
    const struct qs_view *weight = &call->operands[from->weight].view;
    const struct qs_call_operand *alpha = qs_operand_at(call, from->alpha);
    const struct qs_call_operand *routing = qs_operand_at(call, from->routing);
    bool has_lists = from->rows.source != QS_ROWS_OF_BATCH && from->rows.source != QS_ROWS_PERMUTED;
    *to = (struct qs_activations){.alpha_number = (float)from->alpha_number,
                                  .tile = 1,
                                  .top_k = has_lists && from->top_k ? from->top_k : 1,
                                  .source = has_lists ? from->rows.source : QS_ROWS_OF_BATCH};
    if (from->top_k > UINT16_MAX || !lower_factor(call, true, &to->input) ||
        to->input.flags & QS_DATA_IS_SWAPPED || !lower_output(call, to))
        return false;
    if (has_lists ? !lower_groups(from, weight, to)
                  : !lower_batch(&call->operands[from->input].view, weight, to))
        return false;
    /* Nothing says which expert a row of this op belongs to. */
    if (call->op->kind == QS_OP_MOE && !qs_is_grouped(to) && weight->rank > 2 &&
        weight->shape[0] > 1)
        return false;
    return (!alpha || lower_alpha(&alpha->view, to)) &&
           (!routing || lower_routing(&routing->view, to));
}
