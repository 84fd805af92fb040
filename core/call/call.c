/* Arithmetic on views, and the host's side of the format and role tables. */
#include "core/call/call.h"

const struct qs_format_info qs_formats[QS_FORMAT_COUNT] = {
#define QS_FORMAT(id, name, bits, special, payload) {name, bits, special, payload},
#include "device/format/formats.def"
};

const char *const qs_role_names[QS_ROLE_COUNT] = {
#define QS_ROLE(id, name) name,
#include "device/protocol/roles.def"
};

enum qs_format qs_format_named(const char *name)
{
    enum qs_format format = 0;
    while (format < QS_FORMAT_COUNT && strcmp(qs_formats[format].name, name) != 0)
        format++;
    return format;
}

int64_t qs_element_bytes(enum qs_format format)
{
    return (qs_formats[format].bits + 7) / 8;
}

struct qs_codes qs_codes_of(enum qs_format format)
{
    const struct qs_format_info *info = &qs_formats[format];
    uint32_t lowest = UINT32_MAX / (UINT32_MAX >> (32 - info->bits));
    return (struct qs_codes){info->special * lowest, lowest, info->payload, info->bits / 8};
}

int64_t qs_values_per_element(const struct qs_view *view)
{
    return qs_formats[view->format].bits == 4 ? 2 : 1;
}

int64_t qs_view_elements(const struct qs_view *view)
{
    int64_t elements = 1;
    for (int axis = 0; axis < view->rank; axis++)
        elements *= view->shape[axis];
    return elements;
}

void qs_view_make_dense(struct qs_view *view)
{
    int64_t stride = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        view->stride[axis] = stride;
        stride *= view->shape[axis];
    }
}

bool qs_view_is_dense(const struct qs_view *view)
{
    struct qs_view dense = *view;
    qs_view_make_dense(&dense);
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] > 1 && view->stride[axis] != dense.stride[axis])
            return false;
    return true;
}

void qs_swap_last_axes(struct qs_view *view)
{
    int last = view->rank - 1;
    struct qs_view before = *view;
    for (int i = 0; i < 2; i++) {
        view->shape[last - i] = before.shape[last - 1 + i];
        view->stride[last - i] = before.stride[last - 1 + i];
    }
}

struct qs_extent qs_view_extent(const struct qs_view *view)
{
    int64_t bytes = qs_element_bytes(view->format);
    struct qs_extent extent = {0, bytes};
    if (view->layout != QS_STRIDED) {
        struct qs_view padded = *view;
        int64_t *rows = &padded.shape[view->rank - 2];
        rows[0] = qs_round_up(rows[0], qs_swizzle_tile_rows(view->layout));
        rows[1] = qs_round_up(rows[1], 4);
        extent.end *= qs_view_elements(&padded);
        return extent;
    }
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t reach = (view->shape[axis] - 1) * view->stride[axis] * bytes;
        *(reach < 0 ? &extent.begin : &extent.end) += reach;
    }
    return extent;
}

uint32_t qs_view_reach(const struct qs_view *view)
{
    int64_t end = qs_view_extent(view).end;
    return end < 0 ? 0 : end > INT32_MAX ? INT32_MAX : (uint32_t)end;
}

enum qs_severity qs_severity_of_mismatch(const struct qs_shape_mismatch *shape_mismatch)
{
    if (shape_mismatch->cause == QS_FITS)
        return QS_NOTE;
    return shape_mismatch->cause == QS_ONLY_FIRST_READ ? QS_WARNING : QS_ERROR;
}

enum qs_severity qs_shape_severity(const struct qs_call *call)
{
    enum qs_severity worst = QS_NOTE;
    for (int i = 0; i < call->count; i++)
        if (qs_severity_of_mismatch(&call->operands[i].shape_mismatch) < worst)
            worst = qs_severity_of_mismatch(&call->operands[i].shape_mismatch);
    return worst;
}

const struct qs_call_operand *qs_data_of_scale(const struct qs_call *call,
                                               const struct qs_call_operand *scale)
{
    if (scale->use.of && !call->operands[scale->use.of - 1].is_unscanned)
        return &call->operands[scale->use.of - 1];
    bool is_single = qs_view_elements(&scale->view) == 1;
    bool multiplies = call->op->kind == QS_OP_GEMM || call->op->kind == QS_OP_MOE;
    if (scale->role >= QS_Q_SCALE || !(is_single || multiplies))
        return NULL;
    enum qs_role role = scale->role == QS_WEIGHT_SCALE ? QS_WEIGHT : QS_INPUT;
    const struct qs_call_operand *found = NULL;
    for (const struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++) {
        if (x->role != role || x->is_unscanned ||
            (multiplies && qs_formats[x->view.format].bits > 8))
            continue;
        if (found)
            return is_single ? found : NULL;
        found = x;
    }
    return found;
}
