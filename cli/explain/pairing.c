/* Pairs data with a scale of its role by their shapes, and only where one pair fits best. */
#include "explain/pairing.h"

struct qs_matrix qs_matrix_of(const struct qs_view *view)
{
    int last = view->rank - 1;
    bool by_column = view->layout == QS_STRIDED && last && view->stride[last] != 1 &&
                     view->stride[last - 1] == 1 && view->shape[last] > 1;
    int along = last - by_column;
    int64_t per_element = qs_formats[view->format].bits == 4 ? 2 : 1;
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
    qs_unflatten(&rows, cell.row, index);
    index[matrix->along] = cell.column / matrix->per_element;
}

int64_t qs_flatten(const struct qs_view *view, const int64_t *index)
{
    int64_t place = 0;
    for (int axis = 0; axis < view->rank; axis++)
        place = place * view->shape[axis] + index[axis];
    return place;
}

void qs_unflatten(const struct qs_view *view, int64_t place, int64_t *index)
{
    for (int axis = view->rank - 1; axis >= 0; place /= view->shape[axis--])
        index[axis] = place % view->shape[axis];
}

static bool has_row_for_each(const struct qs_view *scale, int64_t rows)
{
    int64_t leading = 1;
    for (int axis = 0; axis < scale->rank && leading < rows; axis++)
        leading *= scale->shape[axis];
    return leading == rows;
}

/* With no rows if the two do not fit. */
static struct qs_cell block_of(const struct qs_view *data, const struct qs_view *scale)
{
    enum { SQUARE = 128 };
    struct qs_matrix matrix = qs_matrix_of(data);
    int64_t count = qs_view_elements(scale), across = scale->shape[scale->rank - 1];
    if (count == 1 || count == matrix.rows)
        return (struct qs_cell){matrix.rows / count, matrix.columns};
    for (int64_t width = 2; has_row_for_each(scale, matrix.rows) && width < matrix.columns;
         width *= 2)
        if ((int64_t)qs_divide_up(matrix.columns, width) == count / matrix.rows)
            return (struct qs_cell){1, width};
    bool is_square = matrix.along == data->rank - 1 && scale->rank == data->rank &&
                     across == (int64_t)qs_divide_up(matrix.columns, SQUARE) &&
                     count / across == (int64_t)qs_divide_up(matrix.rows, SQUARE);
    return (struct qs_cell){is_square ? SQUARE : 0, SQUARE};
}

static bool is_scale_of(const struct qs_call_operand *scale, const struct qs_call_operand *data)
{
    return data->view.data && scale->view.data && !qs_is_scale(data->role) &&
           scale->role == data->role + 1 && scale->is_cache == data->is_cache &&
           qs_formats[data->view.format].bits <= 8;
}

/* A block scale outranks the global one beside it. */
struct qs_partners qs_pair(const struct qs_call *call, int operand)
{
    bool is_scale = qs_is_scale(call->operands[operand].role);
    struct qs_partners alone = {.data = is_scale ? QS_NO_OPERAND : operand,
                                .scale = is_scale ? operand : QS_NO_OPERAND};
    struct qs_partners best = alone;
    int64_t most = 0;
    for (int other = 0; other < call->count; other++) {
        struct qs_partners pair = {.data = is_scale ? other : operand,
                                   .scale = is_scale ? operand : other};
        const struct qs_call_operand *data = &call->operands[pair.data];
        const struct qs_call_operand *scale = &call->operands[pair.scale];
        if (is_scale_of(scale, data))
            pair.block = block_of(&data->view, &scale->view);
        int64_t count = qs_view_elements(&scale->view);
        if (!pair.block.row || count < most)
            continue;
        pair.across = (int64_t)qs_divide_up(qs_matrix_of(&data->view).columns, pair.block.column);
        best = count == most ? alone : pair;
        most = count;
    }
    return best;
}
