/* Finds the scale to show beside a block of data, and the reverse. Where the checks pair the two,
 * so does this. Otherwise the largest scale that fits is shown, unless two tie. */
#include "cli/explain/scaled_tensor.h"

#include "core/call/index.h"
#include "core/plan/lower.h"
#include "core/plan/scaled_tensor.h"
#include "device/common/scale_access.h"

static void unflatten(const struct qs_view *view, int64_t place, int64_t *index)
{
    qs_unflatten((const uint64_t *)view->shape, view->rank, place, (uint64_t *)index);
}

struct qs_matrix qs_matrix_of(const struct qs_view *view, bool is_swapped)
{
    int along = view->rank - 1 - is_swapped;
    int64_t per_element = qs_values_per_element(view);
    return (struct qs_matrix){view, along, qs_view_elements(view) / view->shape[along],
                              view->shape[along] * per_element, per_element};
}

struct qs_cell qs_cell_at(const struct qs_matrix *matrix, const int64_t *index)
{
    struct qs_cell cell = {0, index[matrix->along] * matrix->per_element};
    for (int axis = 0; axis < matrix->view->rank; axis++)
        if (axis != matrix->along)
            cell.row = cell.row * matrix->view->shape[axis] + index[axis];
    return cell;
}

void qs_index_of_cell(const struct qs_matrix *matrix, struct qs_cell cell, int64_t *index)
{
    struct qs_view rows = *matrix->view;
    rows.shape[matrix->along] = 1;
    unflatten(&rows, cell.row, index);
    index[matrix->along] = cell.column / matrix->per_element;
}

int64_t qs_flatten(const struct qs_view *view, const int64_t *index)
{
    int64_t place = 0;
    for (int axis = 0; axis < view->rank; axis++)
        place = place * view->shape[axis] + index[axis];
    return place;
}

static bool may_be_scale_of(const struct qs_call_operand *scale, const struct qs_call *call,
                            int index)
{
    const struct qs_call_operand *data = &call->operands[index];
    if (!scale->view.data || !qs_formats[scale->view.format].special || scale->is_cache ||
        scale->use.is_factor || qs_is_scale(data->role))
        return false;
    /* A quantizer's rule may give its scales the shape of its source. */
    const struct qs_call_operand *own = scale->written ? NULL : qs_data_of_scale(call, scale);
    return own ? own == data
               : scale->role == data->role + 1 && qs_formats[data->view.format].bits <= 8;
}

/* Taking the largest scale prefers a block scale to the global one beside it. */
struct qs_operand_pair qs_find_pair(const struct qs_call *call, int operand)
{
    bool is_scale = qs_is_scale(call->operands[operand].role);
    struct qs_operand_pair alone = {.data = is_scale ? QS_NO_OPERAND : operand,
                                    .scale = is_scale ? operand : QS_NO_OPERAND};
    struct qs_operand_pair best = alone;
    int64_t most = 0;
    for (int other = 0; other < call->count; other++) {
        int data = is_scale ? other : operand, scale = is_scale ? operand : other;
        int64_t count = qs_view_elements(&call->operands[scale].view);
        struct qs_operand lowered;
        if (count < most || !may_be_scale_of(&call->operands[scale], call, data) ||
            !qs_lower_scaled_tensor(&call->operands[data], &call->operands[scale], &lowered))
            continue;
        best = count == most ? alone : (struct qs_operand_pair){data, scale, lowered.scaled};
        most = count;
    }
    return best;
}

struct qs_matrix qs_data_of(const struct qs_call *call, const struct qs_operand_pair *pair)
{
    return qs_matrix_of(&call->operands[pair->data].view, pair->scaled.flags & QS_DATA_IS_SWAPPED);
}

bool qs_cell_of_scale(const struct qs_call *call, const struct qs_operand_pair *pair,
                      const int64_t *index, struct qs_cell *cell)
{
    const struct qs_view *view = &call->operands[pair->scale].view;
    const struct qs_scaled_tensor *scaled = &pair->scaled;
    int64_t across = qs_blocks_across(scaled), down = qs_blocks_down(scaled);
    int64_t number = qs_flatten(view, index), inside = number % (across * down);
    if (scaled->order == QS_AS_STORED)
        number = qs_element_offset(view, index) / qs_element_bytes(view->format);
    else if (scaled->order == QS_AXES_SWAPPED)
        number += inside % down * across + inside / down - inside;
    int64_t pitch = scaled->order == QS_IN_WORDS ? qs_round_up(across, 4) : across;
    int64_t row = number / pitch;
    *cell = (struct qs_cell){row / down * scaled->matrix_rows + row % down * scaled->block_rows,
                             number % pitch * scaled->block_columns};
    return number >= 0 && number % pitch < across && row * across < qs_scale_count(scaled);
}

void qs_scale_of_cell(const struct qs_call *call, const struct qs_operand_pair *pair,
                      struct qs_cell cell, int64_t *index)
{
    const struct qs_call_operand *scale = &call->operands[pair->scale];
    struct qs_job job = {0};
    qs_lower(scale, 0, &job.operands[pair->scaled.scale_operand]);
    uint32_t number = qs_scale_number(&pair->scaled, (uint32_t)cell.row, (uint32_t)cell.column);
    unflatten(&scale->view, (int64_t)(qs_scale_index(&job, &pair->scaled, number) & INT64_MAX),
              index);
}
