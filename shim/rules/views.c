/* Turns a tensor into the view that the kernel reads. The format comes from the rule, since E8M0
 * and FP4 are passed as integers. A block scale's shape comes from its data, since scales are
 * passed as flat, padded buffers. */
#include "shim/rules/views.h"

/* NVFP4 has an E4M3 scale per 16 values, the MX formats an E8M0 scale per 32. Padding only adds
 * scales, so any ratio over 16 means 32, as it does to FlashInfer. */
static enum qs_format format_by_block(const struct qs_view *data, int64_t scale_bytes)
{
    int64_t values = qs_view_elements(data) * qs_values_per_element(data);
    return values / scale_bytes > 16 ? QS_E8M0 : QS_E4M3;
}

static bool can_carry(const struct qs_tensor *tensor, enum qs_format format, enum qs_role role)
{
    /* Bytes can be anything, but a scale made by torch.tensor(1) holds a real integer. */
    if (qs_is_scale(role) && format == QS_FP32 && tensor->dtype > QS_INT8)
        return false;
    /* Callers view E8M0 scales as E4M3 where a library asks for "float8". */
    return tensor->dtype >= QS_INT8 || tensor->dtype == (int)format ||
           (qs_is_scale(role) && format == QS_E8M0 && tensor->dtype == QS_E4M3);
}

static enum qs_outcome copy_geometry(const struct qs_tensor *tensor, struct qs_view *view)
{
    if (tensor->rank > QS_MAX_RANK)
        return QS_OVER_LIMIT;
    *view = (struct qs_view){.data = tensor->data, .rank = tensor->rank ? tensor->rank : 1};
    view->shape[0] = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        view->shape[axis] = tensor->shape[axis];
    qs_view_make_dense(view);
    for (int axis = 0; tensor->stride && axis < tensor->rank; axis++)
        view->stride[axis] = tensor->stride[axis];
    return QS_CHECKED;
}

/* Splits or joins the last axis, from the tensor's own elements into those of the format. */
static enum qs_outcome reinterpret(struct qs_view *view, int64_t carrier_bytes, bool may_add_axis)
{
    int64_t bytes = qs_element_bytes(view->format);
    if (bytes == carrier_bytes)
        return QS_CHECKED;
    int last = view->rank - 1;
    if (view->stride[last] != 1 && view->shape[last] != 1) {
        /* Packed scales in a column-major matrix, as four to an int32, get a new last axis. */
        if (!may_add_axis || view->rank == QS_MAX_RANK)
            return QS_BAD_LAYOUT;
        last = view->rank++;
        view->shape[last] = 1;
    }
    view->stride[last] = 1;
    for (int axis = 0; axis <= last; axis++) {
        int64_t *scaled = axis == last ? &view->shape[axis] : &view->stride[axis];
        if (*scaled * carrier_bytes % bytes)
            return QS_BAD_LAYOUT;
        *scaled = *scaled * carrier_bytes / bytes;
    }
    return QS_CHECKED;
}

/* The kernel gets a bare pointer, so what counts is that the tensor's memory reaches far enough. */
enum qs_outcome qs_lay_out(const struct qs_clause *clause, const struct qs_view *data,
                           struct qs_view *view)
{
    struct qs_extent passed = qs_view_extent(view);
    int last = data->rank - 1;
    int64_t all_rows = 1;
    for (int axis = 0; axis < last; axis++)
        all_rows *= data->shape[axis];
    bool batched = clause->batched && data->rank > 2 && all_rows > 0;

    view->rank = batched ? 3 : 2;
    int64_t *matrix = &view->shape[view->rank - 2];
    matrix[0] = batched ? data->shape[last - 1] : all_rows;
    matrix[1] =
        (int64_t)qs_divide_up(data->shape[last] * qs_values_per_element(data), clause->block);
    if (batched)
        view->shape[0] = all_rows / matrix[0];
    qs_view_make_dense(view);

    if (clause->layout == QS_LAYOUT_TRANSPOSED) {
        int64_t *stride = &view->stride[view->rank - 2];
        stride[0] = 1;
        stride[1] = qs_round_up(matrix[0], 4);
        if (batched)
            view->stride[0] = stride[1] * matrix[1];
    } else if (clause->layout != QS_LAYOUT_LINEAR) {
        view->layout = clause->layout == QS_LAYOUT_128X4 ? QS_SWIZZLED_128X4 : QS_SWIZZLED_8X4;
    }
    bool fits = qs_view_elements(view) == 0 || qs_view_extent(view).end <= passed.end;
    return fits ? QS_CHECKED : QS_SHORT_SCALE;
}

enum qs_outcome qs_view_as_passed(const struct qs_tensor *tensor, const struct qs_clause *clause,
                                  const struct qs_view *data, struct qs_view *view)
{
    enum qs_outcome outcome = copy_geometry(tensor, view);
    if (outcome != QS_CHECKED)
        return outcome;

    bool has_format = qs_has_format(tensor);
    if (clause->format == QS_OWN_FORMAT || (clause->or_own_format && has_format)) {
        if (!has_format)
            return QS_BAD_DTYPE;
        view->format = (enum qs_format)tensor->dtype;
    } else {
        view->format =
            clause->format == QS_BY_BLOCK && data
                ? format_by_block(data, qs_view_elements(view) *
                                            (tensor->dtype >= QS_INT8 ? tensor->element_bytes : 1))
                : (enum qs_format)clause->format;
        if (tensor->dtype == QS_NO_DTYPE || !can_carry(tensor, view->format, clause->role))
            return QS_BAD_DTYPE;
    }
    return reinterpret(view, tensor->element_bytes, qs_is_scale(clause->role));
}

enum qs_outcome qs_indices_of(const struct qs_tensor *tensor, struct qs_indices *indices)
{
    if (tensor->dtype < QS_INT8 || (tensor->element_bytes != 4 && tensor->element_bytes != 8))
        return QS_BAD_DTYPE;
    struct qs_view view;
    enum qs_outcome outcome = copy_geometry(tensor, &view);
    if (outcome != QS_CHECKED)
        return outcome;
    int last = view.rank - 1;
    int64_t width = last ? view.shape[last] : 1;
    int64_t stride = view.shape[0] > 1 ? view.stride[0] : 0;
    if (stride < 0 || (width > 1 && view.stride[last] != 1) || !view.data ||
        (uintptr_t)view.data % tensor->element_bytes)
        return QS_BAD_LAYOUT;
    if (view.shape[0] > INT32_MAX || width > INT32_MAX || stride > INT32_MAX)
        return QS_OVER_LIMIT;
    *indices = (struct qs_indices){view.data, view.shape[0], width, stride, tensor->element_bytes};
    return QS_CHECKED;
}
