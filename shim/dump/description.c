/* A call as JSON, field by field, so that a dump outlives the structs that it was made from. */
#include <inttypes.h>
#include <locale.h>
#include <math.h>

#include "base/json.h"
#include "core/options.h"
#include "shim/dump/contents.h"

static void put_word(struct qs_line *line, const char *field, const char *word)
{
    qs_put(line, ", \"%s\": ", field);
    qs_put_json_string(line, word);
}

static void put_flag(struct qs_line *line, const char *field, bool value)
{
    qs_put(line, ", \"%s\": %s", field, value ? "true" : "false");
}

static void put_integer(struct qs_line *line, const char *field, int64_t value)
{
    qs_put(line, ", \"%s\": %" PRId64, field, value);
}

static void put_integers(struct qs_line *line, const char *field, const int64_t *values, int count)
{
    qs_put(line, ", \"%s\": [", field);
    for (int i = 0; i < count; i++)
        qs_put(line, "%s%" PRId64, i ? ", " : "", values[i]);
    qs_put(line, "]");
}

/* Exactly. JSON has no number for what is not finite. */
static void put_real(struct qs_line *line, const char *before, double value)
{
    qs_put(line, isfinite(value) ? "%s%.16e" : "%s\"%g\"", before, value);
}

static void put_use(const struct qs_scale_use *use, struct qs_line *line)
{
    qs_put(line, ", \"use\": {\"grain\": \"%s\", \"rows\": %u, \"columns\": %u",
           qs_granularity_words[use->granularity.kind], use->granularity.rows,
           use->granularity.columns);
    if (use->of)
        put_integer(line, "of", use->of - 1);
    if (use->power_of_two_from)
        put_integer(line, "power_of_two", use->power_of_two_from - 1);
    put_flag(line, "bare", use->is_bare);
    put_flag(line, "factor", use->is_factor);
    qs_put(line, "}");
}

static void put_operand(const struct qs_dump *dump, int index, struct qs_line *line)
{
    const struct qs_call_operand *operand = &dump->kept.call.operands[index];
    const struct qs_dumped_operand *dumped = &dump->operands[index];
    const struct qs_view *view = &operand->view;
    qs_put(line, "%s{\"role\": \"%s\"", index ? ", " : "", qs_role_names[operand->role]);
    put_word(line, "name", operand->name);
    put_word(line, "format", qs_formats[view->format].name);
    put_word(line, "layout", qs_layout_words[view->layout]);
    put_integers(line, "shape", view->shape, view->rank);
    if (view->layout == QS_STRIDED)
        put_integers(line, "strides", view->stride, view->rank);
    put_flag(line, "written", operand->written);
    put_flag(line, "static", operand->is_static);
    put_flag(line, "cache", operand->is_cache);
    if (operand->has_token_axis)
        put_integer(line, "token_axis", operand->token_axis);
    if (qs_is_scale(operand->role))
        put_use(&operand->use, line);
    if (dumped->omission) {
        put_word(line, "omitted", qs_omission_words[dumped->omission]);
    } else {
        put_word(line, "tensor", dump->tensors[index].key);
        if (dumped->is_cut) {
            put_integers(line, "window_start", dumped->window.start, view->rank);
            put_integers(line, "window_shape", dumped->window.shape, view->rank);
        }
    }
    qs_put(line, "}");
}

static void put_rows(const struct qs_dump *dump, struct qs_line *line)
{
    const struct qs_rows *rows = &dump->kept.call.traits.rows;
    qs_put(line, ", \"rows\": {\"source\": \"%s\"", qs_row_source_words[rows->source]);
    put_flag(line, "null_slot", rows->has_null_slot);
    if (rows->has_padding_slot)
        put_integer(line, "padding_slot", rows->padding_slot);
    qs_put(line, ", \"lists\": [");
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++) {
        const struct qs_indices *list = &rows->lists[i];
        const char *key = dump->tensors[QS_DUMPED_LISTS + i].key;
        qs_put(line, "%s{\"count\": %u, \"width\": %u, \"stride\": %u", i ? ", " : "", list->count,
               list->width, list->stride);
        if (*key)
            put_word(line, "tensor", key);
        qs_put(line, "}");
    }
    qs_put(line, "]}");
}

static void put_quantization(const struct qs_dump *dump, int index, struct qs_line *line)
{
    const struct qs_quantization *from = &dump->kept.call.traits.quantizations[index];
    qs_put(line, "%s{\"source\": %d, \"result\": %d", index ? ", " : "", from->source,
           from->result);
    if (from->scales != QS_NO_OPERAND)
        put_integer(line, "scales", from->scales);
    put_word(line, "code_format", qs_formats[from->code_format].name);
    put_word(line, "scale_format", qs_formats[from->scale_format].name);
    put_flag(line, "static", from->is_static);
    put_integer(line, "block", from->block);
    put_real(line, ", \"epsilon\": ", from->epsilon);
    qs_put(line, ", \"global\": {\"form\": \"%s\"", qs_global_form_words[from->global_form]);
    if (from->global_label.name) {
        put_word(line, "name", from->global_label.name);
        put_word(line, "role", qs_role_names[from->global_label.role]);
    }
    const char *key = dump->tensors[QS_DUMPED_GLOBALS + index].key;
    if (*key)
        put_word(line, "tensor", key);
    else if (!from->global)
        put_real(line, ", \"value\": ", from->global_number);
    qs_put(line, "}}");
}

static void put_multiplication(struct qs_multiplication from, struct qs_line *line)
{
    put_real(line, ", \"multiplication\": {\"alpha_value\": ", from.alpha_number);
    put_flag(line, "promotes", from.promotes);
    for (int i = 0; i < QS_TERMS; i++)
        if (*qs_term(&from, i) != QS_NO_OPERAND)
            put_integer(line, qs_term_words[i], *qs_term(&from, i));
    qs_put(line, "}");
}

static void put_heads(struct qs_line *line, const char *before, const float *heads)
{
    for (int head = 0; head < QS_HEADS_COMPARED; head++)
        put_real(line, head ? ", " : before, heads[head]);
    qs_put(line, "]");
}

static void put_kv_scales(const struct qs_dump *dump, struct qs_line *line)
{
    const struct qs_device_snapshot *seen = &dump->kept.dump_buffer->seen;
    qs_put(line, ", \"kv_scales\": {");
    for (int side = 0; side <= QS_SIDE_COUNT; side++) {
        qs_put(line, "%s\"%s\": {\"kind\": \"%s\"", side ? ", " : "", qs_side_words[side],
               qs_factor_words[seen->kv_kinds[side]]);
        if (side < QS_SIDE_COUNT && dump->kept.call.traits.kv.sides[side].name)
            put_word(line, "name", dump->kept.call.traits.kv.sides[side].name);
        put_heads(line, ", \"used\": [", seen->kv_used[side]);
        if (side < QS_Q_SIDE)
            put_heads(line, ", \"written\": [", seen->kv_written[side]);
        qs_put(line, "}");
    }
    qs_put(line, "}");
}

void qs_describe_call(const struct qs_dump *dump, struct qs_line *line)
{
    const struct qs_call *call = &dump->kept.call;
    const struct qs_device_snapshot *seen = &dump->kept.dump_buffer->seen;
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", NULL);
    locale_t hosts = uselocale(plain);
    qs_put(line, "{\"kind\": \"%s\"", qs_op_kind_names[call->op->kind]);
    put_word(line, "op", call->op->name);
    put_integer(line, "site", dump->kept.site);
    put_word(line, "level", qs_level_names[qs_options.level]);
    put_flag(line, "on_gpu", call->on_gpu);
    put_integer(line, "generation", dump->kept.generation);
    put_flag(line, "needs_producer", dump->error.check == QS_CHECK_PRODUCER);
    put_flag(line, "receives", call->traits.receives);
    put_flag(line, "after_op", seen->after_op);
    put_flag(line, "partial", dump->is_partial);
    if (call->traits.has_tactic)
        put_integer(line, "tactic", call->traits.tactic);
    qs_put(line, ", \"operands\": [");
    for (int i = 0; i < call->count; i++)
        put_operand(dump, i, line);
    qs_put(line, "], \"quantizations\": [");
    for (int i = 0; i < call->traits.quantization_count; i++)
        put_quantization(dump, i, line);
    qs_put(line, "]");
    put_rows(dump, line);
    if (call->traits.multiplication.is_known)
        put_multiplication(call->traits.multiplication, line);
    if (seen->has_kv_scales)
        put_kv_scales(dump, line);
    qs_put(line, "}");
    uselocale(hosts);
    freelocale(plain);
}
