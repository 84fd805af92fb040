/* Cuts an operand down to the part around an error. */
#include "shim/dump/contents.h"

/* An error in an output of [M, N] points at row M of the input and row N of the weight. Where no
 * extent is shared, as between a weight and its block scales, the same axis is scaled. */
static int64_t focus(const struct qs_view *view, int axis, const struct qs_element_location *error)
{
    const struct qs_shape *shape = &error->shape;
    uint64_t extent = view->shape[axis];
    int match = axis < shape->rank ? axis : shape->rank - 1;
    for (int other = shape->rank - 1; other >= 0 && shape->extent[match] != extent; other--)
        match = shape->extent[other] == extent ? other : match;
    uint64_t place = error->first / qs_elements_from(shape, match + 1) % shape->extent[match];
    return (int64_t)((unsigned __int128)place * extent / shape->extent[match]);
}

/* Returns -1 once every axis that can be cut has been. */
static int slowest_uncut(const struct qs_view *view, uint32_t cut)
{
    bool is_strided = view->layout == QS_STRIDED;
    int slowest = -1;
    for (int axis = 0; axis < view->rank - !is_strided; axis++)
        if (!(cut >> axis & 1) && (slowest < 0 || (is_strided && llabs(view->stride[axis]) >
                                                                     llabs(view->stride[slowest]))))
            slowest = axis;
    return slowest;
}

static int64_t bytes_of(const struct qs_view *view, const struct qs_window *window)
{
    struct qs_extent extent = qs_window_extent(view, window);
    return extent.end - extent.begin;
}

bool qs_choose_window(const struct qs_view *view, const struct qs_element_location *error,
                      int64_t bytes, struct qs_window *window)
{
    *window = qs_window_of_all(view);
    for (uint32_t cut = 0; bytes_of(view, window) > bytes;) {
        int axis = slowest_uncut(view, cut);
        if (axis < 0)
            return false;
        cut |= 1U << axis;
        bool is_strided = view->layout == QS_STRIDED;
        int64_t unit =
            !is_strided && axis == view->rank - 2 ? (int64_t)qs_swizzle_tile_rows(view->layout) : 1;
        window->shape[axis] = unit;
        int64_t one = bytes_of(view, window);
        int64_t step =
            is_strided ? llabs(view->stride[axis]) * qs_element_bytes(view->format) : one;
        int64_t units = one < bytes ? 1 + (bytes - one) / step : 1;
        int64_t first = focus(view, axis, error) / unit - units / 2;
        int64_t last_first = (int64_t)qs_divide_up(view->shape[axis], unit) - units;
        first = first > last_first ? last_first : first;
        window->start[axis] = first < 0 ? 0 : first * unit;
        int64_t left = view->shape[axis] - window->start[axis];
        window->shape[axis] = units * unit < left ? units * unit : left;
    }
    return true;
}
