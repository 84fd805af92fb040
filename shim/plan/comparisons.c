/* Lowers a quantizer's operands to grids, and proves that every block lies inside each of them. */
#include "plan/comparisons.h"

#include <float.h>

#include "plan/lower.h"

static const struct {
    float largest;
    float vanishing; /* a scale at or under this rounds, or is flushed, to zero */
    float clipping;  /* midway from the largest code to the one that would come next */
} ranges[QS_FORMAT_COUNT] = {
    [QS_E4M3] = {448, 0x1p-10F, 464},   [QS_E5M2] = {57344, 0x1p-17F, 61440},
    [QS_E8M0] = {0x1p127F, FLT_MIN, 0}, [QS_FP16] = {65504, 0x1p-25F, 0},
    [QS_BF16] = {FLT_MAX, FLT_MIN, 0},  [QS_FP32] = {FLT_MAX, FLT_MIN, 0},
    [QS_E2M1] = {6, 0.25F, 0},
};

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

/* `columns` counts values, of which a byte may hold two. */
static bool lower_grid(const struct qs_call_operand *operand, bool is_scale, int64_t rows,
                       int64_t columns, const struct qs_job_header *header, struct qs_grid *grid)
{
    struct qs_view view = operand->view;
    uint32_t bits = qs_formats[view.format].bits, lowest = UINT32_MAX / (UINT32_MAX >> (32 - bits));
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

static bool lower_grids(const struct qs_call *call, const struct qs_quantization *from,
                        const struct qs_job_header *header, struct qs_comparison *comparison,
                        struct qs_encoding *encoding)
{
    int64_t rows = comparison->rows, columns = comparison->columns;
    bool splits_byte =
        qs_formats[call->operands[from->result].view.format].bits == 4 && comparison->block % 2;
    *encoding = (struct qs_encoding){.scales.format = QS_FP32};
    return !splits_byte &&
           lower_grid(&call->operands[from->source], false, rows, columns, header,
                      &comparison->source) &&
           lower_grid(&call->operands[from->result], false, rows, columns, header,
                      &encoding->result) &&
           (from->scales == QS_NO_OPERAND ||
            (call->operands[from->scales].is_cache == call->operands[from->result].is_cache &&
             lower_grid(&call->operands[from->scales], true, rows, comparison->row_blocks, header,
                        &encoding->scales)));
}

static enum qs_outcome add_comparison(const struct qs_call *call, int number, struct qs_plan *plan)
{
    const struct qs_quantization *from = &call->traits.quantizations[number];
    const struct qs_call_operand *source = &call->operands[from->source];
    enum qs_format result = call->operands[from->result].view.format;
    if (!ranges[result].largest || result == QS_E8M0 || !qs_formats[from->scale_format].special ||
        !qs_formats[source->view.format].special || source->view.format == QS_E8M0)
        return QS_BAD_DTYPE;
    if (from->is_static && !ranges[result].clipping)
        return QS_BAD_DTYPE;
    int64_t columns = source->view.shape[source->view.rank - 1];
    int64_t rows = qs_view_elements(&source->view) / columns;
    int64_t block = from->block < columns ? from->block : columns;
    int64_t row_blocks = (int64_t)qs_divide_up(columns, block);
    if (plan->operand_count + 2 > QS_MAX_OPERANDS || columns > INT32_MAX ||
        rows * row_blocks > INT32_MAX)
        return QS_OVER_LIMIT;

    struct qs_operand *pair = &plan->job.operands[plan->operand_count];
    enum qs_outcome outcome = qs_lower(source, plan->job.header.row_count, &pair[0]);
    if (outcome != QS_CHECKED)
        return outcome;
    float largest_code = ranges[from->code_format].largest;
    pair[0].comparison = (struct qs_comparison){
        .rows = (uint32_t)rows,
        .columns = (uint32_t)columns,
        .block = (uint32_t)block,
        .row_blocks = (uint32_t)row_blocks,
        .global = from->global,
        .global_stride = from->global_count > 1,
        .global_number = (float)from->global_number,
        .full_range = largest_code * ranges[from->scale_format].largest,
        .scale_limit = largest_code * ranges[from->scale_format].vanishing,
        .result_limit = from->scales == QS_NO_OPERAND ? 2 * ranges[result].vanishing : 0,
        .epsilon = (float)from->epsilon,
        .global_form = from->global_form,
        .number = (uint8_t)number};
    if (from->is_static) {
        pair[0].comparison.full_range = largest_code;
        pair[0].comparison.result_limit = ranges[result].vanishing;
        pair[0].comparison.clip_limit = ranges[result].clipping;
    }
    pair[1] = (struct qs_operand){.label = from->global_label,
                                  .shape = {{from->global_count}, 1, QS_NO_AXIS}};
    if ((from->global_count > 1 && from->global_count != rows) ||
        !lower_grids(call, from, &plan->job.header, &pair[0].comparison, &pair[1].encoding))
        return QS_BAD_LAYOUT;
    plan->compared |= 1U << plan->operand_count;
    plan->operand_count += 2;
    return QS_CHECKED;
}

enum qs_outcome qs_plan_comparisons(const struct qs_call *call, struct qs_plan *plan)
{
    if (!plan->closes)
        return QS_CHECKED;
    enum qs_outcome outcome = call->traits.quantizations_outcome;
    for (int i = 0; i < call->traits.quantization_count && outcome == QS_CHECKED; i++) {
        const struct qs_view *source = &call->operands[call->traits.quantizations[i].source].view;
        int scales = call->traits.quantizations[i].scales;
        if (scales != QS_NO_OPERAND && qs_misfit_is_error(call->operands[scales].misfit.cause))
            continue;
        if (source->data && qs_view_elements(source) > 0 && !qs_is_overwritten(call, source))
            outcome = add_comparison(call, i, plan);
    }
    return outcome;
}
