/* Works out which block of its data each scale covers: from the rule's words, or else from the two
 * shapes. */
#include "core/plan/scaled_tensor.h"

#include "device/common/scale_access.h"

enum { SHORT_BLOCK = 32, LONG_BLOCK = 128 };

static bool is_column_major(const struct qs_view *view)
{
    int last = view->rank - 1;
    return last && view->stride[last] != 1 && view->stride[last - 1] == 1 && view->shape[last] > 1;
}

static void cover(struct qs_granularity granularity, int64_t experts,
                  struct qs_scaled_tensor *scaled)
{
    bool by_expert = granularity.kind == QS_PER_EXPERT || granularity.kind == QS_PER_SHARD;
    if (granularity.kind == QS_PER_TENSOR || by_expert) {
        scaled->matrix_rows = by_expert ? scaled->rows / experts : scaled->rows;
        scaled->flags |= QS_PER_MATRIX;
    }
    scaled->block_columns =
        granularity.kind >= QS_PER_BLOCK && granularity.columns < scaled->columns
            ? granularity.columns
            : scaled->columns;
    if (granularity.kind >= QS_PER_BLOCK || granularity.kind == QS_PER_ROW)
        scaled->block_rows = granularity.kind == QS_PER_ROW ? 1 : granularity.rows;
    else
        scaled->block_rows =
            qs_divide_up(scaled->matrix_rows, granularity.kind == QS_PER_SHARD ? 2 : 1);
}

/* The usual size of block that cuts an axis into so many, or 0. */
static uint32_t block_for(int64_t extent, int64_t blocks, bool is_row)
{
    static const uint32_t sizes[] = {128, 32, 16};
    if (blocks == 1 || (blocks == extent && !is_row))
        return blocks == 1 ? extent : 1;
    for (int i = 0; i < (is_row ? 3 : 1); i++)
        if ((int64_t)qs_divide_up(extent, sizes[i]) == blocks)
            return sizes[i];
    return 0;
}

/* Packed E8M0 scales come four to a word, and a row's last word may have bytes to spare. Returns
 * the block for which a row takes so many bytes, or 0. */
static uint32_t block_in_words(int64_t values, int64_t bytes)
{
    for (uint32_t block = LONG_BLOCK; block >= SHORT_BLOCK; block /= 4)
        if (qs_round_up((int64_t)qs_divide_up(values, block), 4) == bytes)
            return block;
    return 0;
}

/* One word holds a row of up to 128 values in either size of block. */
static bool fits_both_blocks(int64_t values)
{
    return values > SHORT_BLOCK && values <= LONG_BLOCK;
}

/* Column-major words have an axis of their own for their bytes. */
static bool has_axis_of_bytes(const struct qs_view *data, const struct qs_view *scale)
{
    return scale->format == QS_E8M0 && scale->rank == data->rank + 1 &&
           scale->shape[data->rank] == 4;
}

static int64_t scales_in_row(const struct qs_view *data, const struct qs_view *scale)
{
    return scale->shape[data->rank - 1] * (has_axis_of_bytes(data, scale) ? 4 : 1);
}

/* The scale has the data's axes, both with the contiguous one last. */
static bool cover_by_shapes(const struct qs_view *data, const struct qs_view *scale, bool is_packed,
                            struct qs_scaled_tensor *scaled)
{
    int last = data->rank - 1;
    for (int axis = 0; axis < last - 1; axis++)
        if (scale->shape[axis] != data->shape[axis])
            return false;
    int64_t down = scale->shape[last - 1], across = scales_in_row(data, scale);
    uint32_t in_words = is_packed ? block_in_words(scaled->columns, across) : 0;
    if (in_words && fits_both_blocks(scaled->columns))
        return false;
    if (last == 2 && across == 1 && down <= 2 && down < data->shape[1]) {
        cover((struct qs_granularity){.kind = down == 1 ? QS_PER_EXPERT : QS_PER_SHARD},
              data->shape[0], scaled);
        return true;
    }
    scaled->block_rows = block_for(scaled->matrix_rows, down, false);
    scaled->block_columns =
        in_words ? qs_least(in_words, scaled->columns) : block_for(scaled->columns, across, true);
    scaled->order = in_words ? QS_IN_WORDS : QS_IN_ROWS;
    return scaled->block_rows && scaled->block_columns;
}

static bool infer(const struct qs_view *data, bool data_was_swapped, struct qs_view *scale,
                  bool is_packed, struct qs_scaled_tensor *scaled)
{
    if (data->rank < 2)
        return false;
    if (scale->rank > data->rank)
        return has_axis_of_bytes(data, scale) && !data_was_swapped &&
               cover_by_shapes(data, scale, is_packed, scaled);
    bool swaps = data_was_swapped && scale->rank == data->rank;
    for (; scale->rank < data->rank; scale->rank++)
        scale->shape[scale->rank] = scale->stride[scale->rank] = 1;
    /* Callers pass a weight's scales in either orientation. */
    for (int attempt = 0; attempt < 2; attempt++, swaps = !swaps) {
        struct qs_view tried = *scale;
        if (swaps)
            qs_swap_last_axes(&tried);
        /* A word's bytes never run down a column. */
        if (cover_by_shapes(data, &tried, is_packed, scaled) &&
            !(swaps && tried.shape[tried.rank - 1] != qs_blocks_across(scaled))) {
            *scale = tried;
            scaled->order = swaps ? QS_AXES_SWAPPED : scaled->order;
            return true;
        }
    }
    return false;
}

static bool lower_scales(struct qs_call_operand scale, struct qs_scaled_tensor *scaled)
{
    int64_t rows = (int64_t)(scaled->rows / scaled->matrix_rows *
                             qs_divide_up(scaled->matrix_rows, scaled->block_rows));
    int64_t columns = (int64_t)qs_divide_up(scaled->columns, scaled->block_columns);
    if (scale.use.is_bare) {
        struct qs_extent extent = qs_view_extent(&scale.view);
        if (extent.end < rows * columns * qs_element_bytes(scale.view.format))
            return false;
        scale.view = (struct qs_view){
            scale.view.data, scale.view.format, QS_STRIDED, 1, {rows * columns}, {1}};
        scaled->order = QS_AS_STORED;
    }
    /* Under 2^30, so that the atomic counter that hands out the scales cannot overflow. */
    return rows * columns < 1 << 30 && qs_lower_grid(&scale, rows, columns, NULL, &scaled->scales);
}

bool qs_lower_scaled_tensor(const struct qs_call_operand *data, const struct qs_call_operand *scale,
                            struct qs_operand *to)
{
    if (data->is_cache || !data->view.data || data->view.layout != QS_STRIDED ||
        qs_view_elements(&data->view) == 0)
        return false;
    struct qs_call_operand values = *data, scales = scale ? *scale : (struct qs_call_operand){0};
    struct qs_granularity granularity = scales.use.granularity;
    if (!scale || qs_view_elements(&scale->view) == 1)
        granularity.kind = QS_PER_TENSOR;
    /* Blocks that the view itself lays out run along the data's last axis. */
    bool swaps =
        (scales.use.is_bare || granularity.kind <= QS_PER_TENSOR) && is_column_major(&data->view);
    if (swaps)
        qs_swap_last_axes(&values.view);
    const struct qs_view *view = &values.view;
    int last = view->rank - 1;
    int64_t rows = qs_view_elements(view) / view->shape[last];
    int64_t columns = view->shape[last] * qs_values_per_element(view);
    if (rows > INT32_MAX || columns > INT32_MAX)
        return false;

    qs_lower_label(data, to);
    struct qs_scaled_tensor *scaled = &to->scaled;
    *scaled = (struct qs_scaled_tensor){.rows = rows,
                                        .columns = columns,
                                        .matrix_rows = last ? view->shape[last - 1] : 1,
                                        .flags = swaps ? QS_DATA_IS_SWAPPED : 0};
    if (granularity.kind)
        cover(granularity, view->shape[0], scaled);
    else if ((scales.has_token_axis && scales.token_axis) ||
             !infer(view, swaps, &scales.view, scales.use.is_packed, scaled))
        return false;
    return scaled->matrix_rows && qs_lower_grid(&values, rows, columns, NULL, &scaled->data) &&
           (!scale || lower_scales(scales, scaled));
}

bool qs_lower_lone_scale(const struct qs_call_operand *scale, struct qs_operand *to)
{
    int64_t columns = scale->view.shape[scale->view.rank - 1];
    int64_t rows = qs_view_elements(&scale->view) / columns;
    if (rows * columns > INT32_MAX)
        return false;
    qs_lower_label(scale, to);
    to->scaled = (struct qs_scaled_tensor){
        .rows = rows, .columns = columns, .matrix_rows = rows, .block_rows = 1, .block_columns = 1};
    struct qs_call_operand as_passed = *scale;
    as_passed.use.is_bare = false;
    return lower_scales(as_passed, &to->scaled);
}

void qs_leave_out_spare_bytes(const struct qs_call *call, const struct qs_call_operand *scale,
                              struct qs_region *region)
{
    if (!scale->use.is_packed || !qs_is_scale(scale->role) || scale->use.granularity.kind ||
        (scale->written && !scale->use.of))
        return;
    const struct qs_call_operand *data = qs_data_of_scale(call, scale);
    if (!data || data->view.format == QS_INT4 || is_column_major(&data->view) ||
        (scale->view.rank != data->view.rank && !has_axis_of_bytes(&data->view, &scale->view)))
        return;
    int last = data->view.rank - 1;
    int64_t values = data->view.shape[last] * qs_values_per_element(&data->view);
    int64_t bytes = scales_in_row(&data->view, &scale->view);
    uint32_t block = block_in_words(values, bytes);
    if (!block || bytes > UINT16_MAX || !last ||
        scale->view.shape[last - 1] != data->view.shape[last - 1] ||
        (fits_both_blocks(values) && !scale->use.of))
        return;
    region->row_bytes = (uint16_t)bytes;
    region->spare_bytes = (uint8_t)(bytes - (int64_t)qs_divide_up(values, block));
}
