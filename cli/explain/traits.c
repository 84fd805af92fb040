/* Reads what a dump says of a call besides its operands. What rests on bytes that were not kept is
 * left out: the zeros in their place would make findings. */
#include "cli/explain/fields.h"
#include "cli/explain/saved.h"

static void read_rows(struct qs_saved *saved, const json_t *from)
{
    struct qs_rows rows = {.source =
                               qs_word_field(from, "source", qs_row_source_words, QS_UNTIL_NULL),
                           .has_null_slot = qs_flag_field(from, "null_slot"),
                           .has_padding_slot = json_object_get(from, "padding_slot") != NULL};
    if (rows.has_padding_slot)
        rows.padding_slot = (int32_t)qs_integer_field(from, "padding_slot", 0, INT32_MAX);
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++) {
        const json_t *list = json_array_get(qs_field(from, "lists", JSON_ARRAY), i);
        int64_t count = qs_integer_field(list, "count", 0, INT32_MAX);
        if (!count)
            continue;
        if (!json_object_get(list, "tensor"))
            return;
        int64_t width = qs_integer_field(list, "width", 1, INT32_MAX);
        int64_t stride = qs_integer_field(list, "stride", 0, INT32_MAX);
        const struct qs_stored *tensor = qs_saved_tensor(saved, list);
        if ((tensor->bits != 32 && tensor->bits != 64) ||
            tensor->elements != (uint64_t)((count - 1) * stride + width))
            qs_bad_field("lists");
        rows.lists[i] = (struct qs_indices){qs_read_tensor(saved, tensor), count, width, stride,
                                            tensor->bits / 8};
    }
    saved->call.traits.rows = rows;
}

/* False if its tensor was not kept. */
static bool read_global(const struct qs_saved *saved, const json_t *from,
                        struct qs_quantization *to)
{
    to->global_form = qs_word_field(from, "form", qs_global_form_words, QS_UNTIL_NULL);
    to->global_count = 1;
    if (json_object_get(from, "name"))
        to->global_label =
            (struct qs_label){qs_text_field(from, "name"),
                              qs_word_field(from, "role", qs_role_names, QS_ROLE_COUNT), QS_FP32};
    else if (json_object_get(from, "tensor") ||
             !(qs_real_of(json_object_get(from, "value"), "value") == 1))
        qs_bad_field("global");
    if (json_object_get(from, "value")) {
        to->global_number = qs_real_of(json_object_get(from, "value"), "value");
        return true;
    }
    if (!json_object_get(from, "tensor"))
        return false;
    const struct qs_stored *tensor = qs_saved_tensor(saved, from);
    if (tensor->format != QS_FP32 || !tensor->elements)
        qs_bad_field("global");
    to->global = qs_read_tensor(saved, tensor);
    to->global_count = (int64_t)tensor->elements;
    return true;
}

/* The first row of the window, and the one after its last. */
static struct qs_extent rows_kept(const struct qs_saved *saved, int operand)
{
    const struct qs_view *view = &saved->call.operands[operand].view;
    const struct qs_window *window = &saved->operands[operand].window;
    int64_t first = 0, last = 0;
    for (int axis = 0; axis < view->rank - 1; axis++) {
        first = first * view->shape[axis] + window->start[axis];
        last = last * view->shape[axis] + window->start[axis] + window->shape[axis] - 1;
    }
    return (struct qs_extent){first, last + 1};
}

static bool covers_source(const struct qs_saved *saved, int operand, int source)
{
    if (operand == QS_NO_OPERAND)
        return true;
    const struct qs_saved_operand *kept = &saved->operands[operand];
    const struct qs_call_operand *whole = &saved->call.operands[operand];
    if (kept->omission || (whole->is_cache && saved->is_partial))
        return false;
    int last = whole->view.rank - 1;
    struct qs_extent rows = rows_kept(saved, operand), needed = rows_kept(saved, source);
    return !kept->is_cut || (kept->window.shape[last] == whole->view.shape[last] &&
                             rows.begin <= needed.begin && rows.end >= needed.end);
}

static void read_quantization(struct qs_saved *saved, const json_t *from)
{
    int last = saved->call.count - 1;
    struct qs_quantization found = {
        .source = (int)qs_integer_field(from, "source", 0, last),
        .result = (int)qs_integer_field(from, "result", 0, last),
        .scales = json_object_get(from, "scales") ? (int)qs_integer_field(from, "scales", 0, last)
                                                  : QS_NO_OPERAND,
        .code_format = qs_format_field(from, "code_format"),
        .scale_format = qs_format_field(from, "scale_format"),
        .is_static = qs_flag_field(from, "static"),
        .block = qs_integer_field(from, "block", 1, INT32_MAX),
        .epsilon = qs_real_of(json_object_get(from, "epsilon"), "epsilon")};
    if (saved->call.operands[found.source].is_cache)
        qs_bad_field("source");
    struct qs_call_traits *traits = &saved->call.traits;
    if (read_global(saved, qs_field(from, "global", JSON_OBJECT), &found) &&
        covers_source(saved, found.result, found.source) &&
        covers_source(saved, found.scales, found.source))
        traits->quantizations[traits->quantization_count++] = found;
}

static void read_multiplication(struct qs_saved *saved, const json_t *from)
{
    struct qs_multiplication found = {
        .is_known = true,
        .promotes = qs_flag_field(from, "promotes"),
        .alpha_number = qs_real_of(json_object_get(from, "alpha_value"), "alpha_value")};
    for (int i = 0; i < QS_TERMS; i++) {
        int *term = qs_term(&found, i);
        *term = QS_NO_OPERAND;
        if (i >= QS_NEEDED_TERMS && !json_object_get(from, qs_term_words[i]))
            continue;
        *term = (int)qs_integer_field(from, qs_term_words[i], 0, saved->call.count - 1);
        if (saved->operands[*term].omission || saved->operands[*term].is_cut ||
            saved->call.operands[*term].is_cache)
            return;
    }
    saved->call.traits.multiplication = found;
}

static void read_heads(const json_t *side, const char *name, float *heads)
{
    for (int head = 0; head < QS_HEADS_COMPARED; head++)
        heads[head] =
            (float)qs_real_of(json_array_get(qs_field(side, name, JSON_ARRAY), head), name);
}

static void read_kv_scales(struct qs_saved *saved, const json_t *from)
{
    struct qs_kv_factors *kv = &saved->call.traits.kv;
    struct qs_device_snapshot *seen = &saved->seen;
    kv->checked = true;
    for (int side = 0; side <= QS_SIDE_COUNT; side++) {
        const json_t *one = qs_field(from, qs_side_words[side], JSON_OBJECT);
        read_heads(one, "used", seen->kv_used[side]);
        if (side < QS_Q_SIDE)
            read_heads(one, "written", seen->kv_written[side]);
        *(side < QS_SIDE_COUNT ? &kv->sides[side] : &kv->query) =
            (struct qs_factor){.name = json_string_value(json_object_get(one, "name")),
                               .tensors = {seen->kv_used[side]},
                               .last_head = {1},
                               .constant = 1,
                               .kind = qs_word_field(one, "kind", qs_factor_words, QS_UNTIL_NULL)};
    }
}

void qs_read_traits(struct qs_saved *saved)
{
    const json_t *call = saved->description;
    saved->call.traits.receives = qs_flag_field(call, "receives");
    read_rows(saved, qs_field(call, "rows", JSON_OBJECT));
    const json_t *quantizations = qs_field(call, "quantizations", JSON_ARRAY);
    if (json_array_size(quantizations) > QS_MAX_QUANTIZATIONS)
        qs_bad_field("quantizations");
    for (size_t i = 0; i < json_array_size(quantizations); i++)
        read_quantization(saved, json_array_get(quantizations, i));
    if (json_object_get(call, "multiplication"))
        read_multiplication(saved, qs_field(call, "multiplication", JSON_OBJECT));
    if (json_object_get(call, "kv_scales"))
        read_kv_scales(saved, qs_field(call, "kv_scales", JSON_OBJECT));
}
