/* Reads a call's traits from a dump. A trait that needs bytes which were not saved is left out,
 * because the zeros in their place would cause false findings. */
#include "cli/explain/fields.h"
#include "cli/explain/saved.h"

/* Returns false, with `found` unchanged, if a list was not saved. */
static bool read_rows(const struct qs_saved *saved, const json_t *from, struct qs_rows *found)
{
    struct qs_rows rows = {0};
    qs_read_fields(from, qs_rows_fields, &rows, NULL, NULL);
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++) {
        const json_t *list = json_array_get(qs_field(from, "lists", JSON_ARRAY), i);
        if (!qs_integer_field(list, "count", 0, INT32_MAX))
            continue;
        if (!json_object_get(list, "tensor"))
            return false;
        struct qs_indices *to = &rows.lists[i];
        qs_read_fields(list, qs_row_list_fields, to, NULL, NULL);
        const struct qs_stored *tensor = qs_saved_tensor(saved, list);
        if ((tensor->bits != 32 && tensor->bits != 64) ||
            tensor->elements != (uint64_t)(to->count - 1) * to->stride + to->width)
            qs_bad_field("lists");
        to->data = qs_read_tensor(saved, tensor);
        to->bytes = tensor->bits / 8;
    }
    *found = rows;
    return true;
}

/* Returns false if the global scale's tensor was not saved. */
static bool read_global(const struct qs_saved *saved, const json_t *from,
                        struct qs_quantization *to)
{
    qs_read_fields(from, qs_global_fields, to, NULL, NULL);
    to->global_count = 1;
    if (json_object_get(from, "name")) {
        qs_read_fields(from, qs_label_fields, &to->global_label, NULL, NULL);
        to->global_label.format = QS_FP32;
    } else if (json_object_get(from, "tensor") ||
               !(qs_real_of(json_object_get(from, "value"), "value") == 1)) {
        qs_bad_field("global");
    }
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
    struct qs_quantization found = {0};
    qs_read_fields(from, qs_quantization_fields, &found, &saved->call, NULL);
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
    struct qs_multiplication found = {.is_known = true};
    qs_read_fields(from, qs_multiplication_fields, &found, &saved->call, NULL);
    for (const struct qs_dump_field *field = qs_multiplication_fields; field->name; field++) {
        int term = field->type == QS_FIELD_OPERAND ? *(int *)((char *)&found + field->offset)
                                                   : QS_NO_OPERAND;
        if (term != QS_NO_OPERAND &&
            (saved->operands[term].omission || saved->operands[term].is_cut ||
             saved->call.operands[term].is_cache))
            return;
    }
    if (!json_object_get(from, "rows") ||
        read_rows(saved, qs_field(from, "rows", JSON_OBJECT), &found.rows))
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
        *(side < QS_SIDE_COUNT ? &kv->sides[side] : &kv->query) = (struct qs_factor){
            .name = json_string_value(json_object_get(one, "name")),
            .tensors = {seen->kv_used[side]},
            .last_head = {1},
            .constant = 1,
            .kind = qs_word_field(one, "kind", qs_factor_words, QS_WITH_SOFTMAX + 1)};
    }
}

void qs_read_traits(struct qs_saved *saved)
{
    const json_t *call = saved->description;
    qs_read_fields(call, qs_trait_fields, &saved->call.traits, NULL, NULL);
    read_rows(saved, qs_field(call, "rows", JSON_OBJECT), &saved->call.traits.rows);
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
