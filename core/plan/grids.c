/* Folds an operand's axes into a grid's two strides, and proves that every block lies inside it. */
#include "core/plan/lower.h"

static bool narrow(int64_t value, uint32_t *to)
{
    *to = (uint32_t)value;
    return value >= 0 && value <= INT32_MAX;
}

/* The axes before `axes` become groups of rows. */
static bool fold_rows(const struct qs_view *view, int axes, int64_t rows, struct qs_grid *grid)
{
    int64_t extent[2] = {1, 1}, stride[2] = {0, 0};
    int level = 0;
    for (int axis = axes - 1; axis >= 0; axis--) {
        if (view->shape[axis] == 1)
            continue;
        if (extent[level] > 1 && view->stride[axis] != stride[level] * extent[level] && ++level > 1)
            return false;
        if (extent[level] == 1)
            stride[level] = view->stride[axis];
        extent[level] *= view->shape[axis];
    }
    int64_t bytes = qs_element_bytes(view->format);
    grid->group_stride = stride[1] * bytes;
    /* Rows to spare can only be at the end of a matrix. */
    return (extent[0] * extent[1] == rows || (axes == 1 && extent[0] > rows)) &&
           narrow(extent[0], &grid->group_rows) && narrow(stride[0] * bytes, &grid->row_stride);
}

static bool fold_swizzled(const struct qs_view *view, int64_t rows, struct qs_grid *grid)
{
    const int64_t *matrix = &view->shape[view->rank - 2];
    int64_t tile_rows = (int64_t)qs_swizzle_tile_rows(view->layout);
    int64_t bytes = qs_element_bytes(view->format);
    int64_t band = qs_round_up(matrix[1], 4) * tile_rows * bytes;
    grid->group_stride = (int64_t)qs_divide_up(matrix[0], tile_rows) * band;
    grid->column_stride = (uint32_t)bytes;
    grid->quad_stride = (uint32_t)(4 * tile_rows * bytes);
    return qs_view_elements(view) / matrix[1] >= rows && narrow(matrix[0], &grid->group_rows) &&
           narrow(band, &grid->row_stride);
}

/* An entry holds the rows of one token. */
static bool fold_cache(const struct qs_call_operand *cache, int64_t rows,
                       const struct qs_job_header *header, struct qs_grid *grid)
{
    struct qs_view entry = cache->view;
    int64_t bytes = qs_element_bytes(entry.format), tokens = (int64_t)header->row_count;
    entry.shape[0] = entry.shape[cache->token_axis] = 1;
    if (!qs_writes_cache(&header->rows) || cache->token_axis == entry.rank - 1 || !tokens ||
        !fold_rows(&entry, entry.rank - 1, rows / tokens, grid) ||
        grid->group_rows * tokens != rows)
        return false;
    grid->group_stride = entry.stride[0] * bytes;
    return narrow(entry.stride[cache->token_axis] * bytes, &grid->token_stride) &&
           narrow(qs_page_size(cache), &grid->page_size) &&
           narrow(cache->view.shape[0], &grid->pages);
}

bool qs_lower_grid(const struct qs_call_operand *operand, int64_t rows, int64_t columns,
                   const struct qs_job_header *header, struct qs_grid *grid)
{
    bool is_scale = qs_is_scale(operand->role);
    struct qs_view view = operand->view;
    uint32_t bits = qs_formats[view.format].bits, lowest = qs_codes_of(view.format).lowest;
    int64_t bytes = qs_element_bytes(view.format);
    *grid = (struct qs_grid){.base = view.data,
                             .magnitudes = view.format == QS_E8M0 ? 0 : ~(lowest << (bits - 1)),
                             .format = view.format,
                             .layout = view.layout,
                             .bits = (uint8_t)bits};
    if (!view.data || (uintptr_t)view.data % bytes || (bits == 4 && columns % 2))
        return false;
    columns /= bits == 4 ? 2 : 1;
    if (view.rank == 1 && !operand->is_cache && view.shape[0] == rows * columns)
        view = (struct qs_view){view.data,       view.format,
                                QS_STRIDED,      2,
                                {rows, columns}, {columns * view.stride[0], view.stride[0]}};

    int last = view.rank - 1;
    if (view.layout != QS_STRIDED)
        return is_scale && view.shape[last] >= columns && fold_swizzled(&view, rows, grid);
    /* Four scales to an int32, in a column-major matrix, have an axis of their own. */
    bool in_quads =
        is_scale && !operand->is_cache && last >= 2 && bytes == 1 && view.shape[last] == 4 &&
        qs_view_elements(&view) / 4 / view.shape[last - 1] == rows && view.shape[last - 1] > 1;
    int64_t width = in_quads ? 4 * view.shape[last - 1] : view.shape[last];
    int64_t quad = in_quads ? view.stride[last - 1] : 4 * view.stride[last];
    if (width < columns || (!is_scale && columns > 1 && view.stride[last] != 1) ||
        !narrow(view.stride[last] * bytes, &grid->column_stride) ||
        !narrow(quad * bytes, &grid->quad_stride))
        return false;
    return operand->is_cache ? fold_cache(operand, rows, header, grid)
                             : fold_rows(&view, last - in_quads, rows, grid);
}
