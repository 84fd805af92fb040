/* Shares a repacked weight's codes among its scales: along both axes if the rule has named the
 * weight as the scale's data, and else by whole matrices. */
#include "core/plan/repacked_weight.h"

/* Whether so many matrices follow one another with no gap, whatever the order within each. */
static bool is_stack_of(const struct qs_view *view, int64_t matrices)
{
    struct qs_extent extent = qs_view_extent(view);
    int64_t elements = qs_view_elements(view);
    return view->layout == QS_STRIDED && extent.begin == 0 &&
           extent.end == elements * qs_element_bytes(view->format) &&
           (matrices == 1 ||
            (view->shape[0] == matrices && view->stride[0] == elements / matrices));
}

static bool lower_dense(struct qs_call_operand operand, int64_t rows, struct qs_grid *grid)
{
    struct qs_view *view = &operand.view;
    int64_t columns = qs_view_elements(view) / rows;
    *view =
        (struct qs_view){view->data, view->format, QS_STRIDED, 2, {rows, columns}, {columns, 1}};
    return qs_lower_grid(&operand, rows, columns * qs_values_per_element(view), NULL, grid);
}

bool qs_lower_repacked_weight(const struct qs_call_operand *weight,
                              const struct qs_call_operand *scale, struct qs_operand *to)
{
    const struct qs_view *codes = &weight->view, *scales = &scale->view;
    int64_t matrices = codes->rank > 2 ? codes->shape[0] : 1;
    if (!qs_is_present(codes) || !is_stack_of(codes, matrices) || !is_stack_of(scales, matrices) ||
        qs_view_elements(scales) >= 1 << 30)
        return false;
    int64_t values = qs_view_elements(codes) * qs_values_per_element(codes) / matrices;
    int64_t count = qs_view_elements(scales) / matrices, rows = 1, down = 1;
    int last = codes->rank - 1;
    if (scale->use.of && scales->rank == codes->rank && (last == 1 || last == 2) &&
        qs_view_is_dense(codes) && qs_view_is_dense(scales) &&
        codes->shape[last - 1] % scales->shape[last - 1] == 0) {
        rows = codes->shape[last - 1];
        down = scales->shape[last - 1];
    }
    int64_t columns = values / rows, across = count / down;
    if (columns % across || columns > INT32_MAX || matrices * rows > INT32_MAX)
        return false;
    qs_lower_label(weight, to);
    to->scaled = (struct qs_scaled_tensor){.rows = matrices * rows,
                                           .columns = columns,
                                           .matrix_rows = rows,
                                           .block_rows = rows / down,
                                           .block_columns = columns / across,
                                           .order = QS_AS_STORED,
                                           .flags = QS_IS_REPACKED};
    return lower_dense(*weight, matrices * rows, &to->scaled.data) &&
           lower_dense(*scale, matrices * down, &to->scaled.scales);
}

bool qs_lower_scale_indices(const struct qs_call_operand *scale, struct qs_operand *to)
{
    const struct qs_indices *list = &scale->groups;
    if (!list->data || list->bytes != sizeof(int32_t) || scale->view.rank < 2 ||
        (uint64_t)list->count * list->width >= 1 << 30 || list->stride >= 1 << 29 ||
        scale->view.shape[scale->view.rank - 2] > INT32_MAX)
        return false;
    qs_lower_label(scale, to);
    to->scaled = (struct qs_scaled_tensor){.data = {.base = list->data,
                                                    .group_rows = list->count,
                                                    .row_stride = list->stride * list->bytes,
                                                    .bits = 32},
                                           .rows = list->count,
                                           .columns = list->width,
                                           .block_rows = scale->view.shape[scale->view.rank - 2],
                                           .order = QS_BY_INDICES};
    return true;
}
