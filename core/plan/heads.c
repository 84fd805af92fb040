/* Tells the axes of attention's operands apart, by their number and the rule's token axis. */
#include "core/plan/heads.h"

enum { ABSENT = -1 };

struct axes {
    int page, token, head;
};

static bool find_axes(const struct qs_call_operand *operand, struct axes *axes)
{
    int named = operand->has_token_axis ? operand->token_axis : ABSENT;
    bool is_cache = operand->is_cache;
    switch (operand->view.rank) {
    case 5: /* XQA's beams, of which there is one */
        *axes = (struct axes){0, 2, 3};
        return !is_cache && named <= 0 && operand->view.shape[1] == 1;
    case 4:
        *axes = named == 2 ? (struct axes){0, 2, 1} : (struct axes){0, 1, 2};
        return named < 3 && !(is_cache && named == 0);
    case 3:
        *axes = named != 1 ? (struct axes){0, ABSENT, 1}
                : is_cache ? (struct axes){0, 1, ABSENT}
                           : (struct axes){1, ABSENT, 0};
        return named < 2;
    case 2:
        *axes = named == 0 ? (struct axes){0, ABSENT, ABSENT} : (struct axes){ABSENT, ABSENT, 0};
        return named < 1;
    default:
        return false;
    }
}

static bool lower_axis(const struct qs_view *view, int axis, uint32_t *extent, int64_t *stride)
{
    int64_t length = axis == ABSENT ? 1 : view->shape[axis];
    *extent = (uint32_t)length;
    *stride = length > 1 ? view->stride[axis] * qs_element_bytes(view->format) : 0;
    return length <= INT32_MAX && *stride % QS_HEAD_PART == 0;
}

bool qs_lower_heads(const struct qs_call_operand *from, struct qs_heads *to)
{
    const struct qs_view *view = &from->view;
    int last = view->rank - 1;
    unsigned floats = 1U << QS_E4M3 | 1U << QS_E5M2 | 1U << QS_FP16 | 1U << QS_BF16 | 1U << QS_FP32;
    struct axes axes;
    *to = (struct qs_heads){.base = view->data,
                            .width = (uint32_t)view->shape[last],
                            .batch = view->rank > 3 ? (uint32_t)view->shape[0] : 1,
                            .format = view->format,
                            .bytes = (uint8_t)qs_element_bytes(view->format),
                            .is_cache = from->is_cache};
    return view->data && (uintptr_t)view->data % QS_HEAD_PART == 0 && view->layout == QS_STRIDED &&
           floats >> view->format & 1 && view->stride[last] == 1 &&
           view->shape[last] % QS_HEAD_PART == 0 && view->shape[last] <= UINT16_MAX &&
           find_axes(from, &axes) && lower_axis(view, axes.page, &to->pages, &to->page_stride) &&
           lower_axis(view, axes.token, &to->page_size, &to->token_stride) &&
           lower_axis(view, axes.head, &to->heads, &to->head_stride) &&
           (from->is_cache || (uint64_t)to->pages * to->page_size <= INT32_MAX);
}
