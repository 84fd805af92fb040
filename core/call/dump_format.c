/* Finds the bytes of an element, or of a window, in strided and swizzled views. */
#include "core/call/dump_format.h"

const char *const qs_factor_words[] = {"unseen", "explicit", "unless-1", "softmax"};
const char *const qs_side_words[] = {"k", "v", "q", "queries"};

struct qs_window qs_window_of_all(const struct qs_view *view)
{
    struct qs_window window = {{0}, {0}};
    memcpy(window.shape, view->shape, view->rank * sizeof *view->shape);
    return window;
}

static int64_t swizzled_position(const struct qs_view *view, const int64_t *index)
{
    int last = view->rank - 1;
    int64_t tile_rows = (int64_t)qs_swizzle_tile_rows(view->layout);
    int64_t matrix = 0, line = qs_line_of_row(view->layout, (uint32_t)index[last - 1]);
    for (int axis = 0; axis < last - 1; axis++)
        matrix = matrix * view->shape[axis] + index[axis];
    int64_t band = matrix * (int64_t)qs_divide_up(view->shape[last - 1], tile_rows) +
                   index[last - 1] / tile_rows;
    int64_t tile = band * (int64_t)qs_divide_up(view->shape[last], 4) + index[last] / 4;
    return (tile * tile_rows + line) * 4 + index[last] % 4;
}

int64_t qs_element_offset(const struct qs_view *view, const int64_t *index)
{
    int64_t position = view->layout == QS_STRIDED ? 0 : swizzled_position(view, index);
    for (int axis = 0; view->layout == QS_STRIDED && axis < view->rank; axis++)
        position += index[axis] * view->stride[axis];
    return position * qs_element_bytes(view->format);
}

struct qs_extent qs_window_extent(const struct qs_view *view, const struct qs_window *window)
{
    struct qs_view part = *view;
    memcpy(part.shape, window->shape, sizeof part.shape);
    struct qs_extent extent = qs_view_extent(&part);
    int64_t origin = qs_element_offset(view, window->start);
    return (struct qs_extent){origin + extent.begin, origin + extent.end};
}
