/* Writes a call as JSON: its own members by core/call/dump_fields.c, and what the dump adds. */
#include "base/json.h"
#include "core/call/dump_fields.h"
#include "core/options.h"
#include "shim/dump/contents.h"

static void open_object(struct qs_line *line, const char *name, const struct qs_dump_field *table,
                        const void *owner, const struct qs_view *view)
{
    qs_put_json_open(line, name, '{');
    qs_put_fields(line, table, owner, view);
}

static void put_tensor(const struct qs_dump *dump, int index, struct qs_line *line)
{
    if (*dump->tensors[index].key)
        qs_put_json_field(line, "tensor", dump->tensors[index].key);
}

static void put_operand(const struct qs_dump *dump, int index, struct qs_line *line)
{
    const struct qs_call_operand *operand = &dump->kept.call.operands[index];
    const struct qs_saved_operand *saved = &dump->operands[index];
    open_object(line, NULL, qs_operand_fields, operand, &operand->view);
    qs_put_fields(line, qs_token_axis_fields, operand, &operand->view);
    if (qs_is_scale(operand->role)) {
        open_object(line, "use", qs_scale_use_fields, &operand->use, NULL);
        qs_put_json_close(line, '}');
    }
    qs_put_fields(line, qs_omission_fields, saved, NULL);
    put_tensor(dump, index, line);
    if (saved->is_cut && !saved->omission)
        qs_put_fields(line, qs_window_fields, &saved->window, &operand->view);
    qs_put_json_close(line, '}');
}

static void put_rows(const struct qs_dump *dump, const struct qs_rows *rows, int first_tensor,
                     struct qs_line *line)
{
    open_object(line, "rows", qs_rows_fields, rows, NULL);
    qs_put_json_open(line, "lists", '[');
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++) {
        open_object(line, NULL, qs_row_list_fields, &rows->lists[i], NULL);
        put_tensor(dump, first_tensor + i, line);
        qs_put_json_close(line, '}');
    }
    qs_put_json_close(line, ']');
    qs_put_json_close(line, '}');
}

static void put_quantization(const struct qs_dump *dump, int index, struct qs_line *line)
{
    const struct qs_quantization *from = &dump->kept.call.traits.quantizations[index];
    open_object(line, NULL, qs_quantization_fields, from, NULL);
    open_object(line, "global", qs_global_fields, from, NULL);
    if (from->global_label.name)
        qs_put_fields(line, qs_label_fields, &from->global_label, NULL);
    put_tensor(dump, QS_DUMPED_GLOBALS + index, line);
    if (!from->global)
        qs_put_json_exact(line, "value", from->global_number);
    qs_put_json_close(line, '}');
    qs_put_json_close(line, '}');
}

static void put_heads(struct qs_line *line, const char *name, const float *heads)
{
    qs_put_json_open(line, name, '[');
    for (int head = 0; head < QS_HEADS_COMPARED; head++)
        qs_put_json_exact(line, NULL, heads[head]);
    qs_put_json_close(line, ']');
}

/* KV scales are stored as the values that the check computed, not as their factors. */
static void put_kv_scales(const struct qs_dump *dump, struct qs_line *line)
{
    const struct qs_device_snapshot *seen = &dump->kept.dump_buffer->seen;
    qs_put_json_open(line, "kv_scales", '{');
    for (int side = 0; side <= QS_SIDE_COUNT; side++) {
        qs_put_json_open(line, qs_side_words[side], '{');
        qs_put_json_field(line, "kind", qs_factor_words[seen->kv_kinds[side]]);
        if (side < QS_SIDE_COUNT)
            qs_put_json_field(line, "name", dump->kept.call.traits.kv.sides[side].name);
        put_heads(line, "used", seen->kv_used[side]);
        if (side < QS_Q_SIDE)
            put_heads(line, "written", seen->kv_written[side]);
        qs_put_json_close(line, '}');
    }
    qs_put_json_close(line, '}');
}

void qs_describe_call(const struct qs_dump *dump, struct qs_line *line)
{
    const struct qs_call *call = &dump->kept.call;
    const struct qs_device_snapshot *seen = &dump->kept.dump_buffer->seen;
    qs_put_json_open(line, NULL, '{');
    qs_put_json_field(line, "kind", qs_op_kind_names[call->op->kind]);
    qs_put_json_field(line, "op", call->op->name);
    qs_put_json_integer(line, "site", dump->kept.site);
    qs_put_json_field(line, "level", qs_level_names[qs_options.level]);
    qs_put_json_flag(line, "on_gpu", call->on_gpu);
    qs_put_json_integer(line, "generation", dump->kept.generation);
    qs_put_json_flag(line, "needs_producer", dump->error.check == QS_CHECK_PRODUCER);
    qs_put_fields(line, qs_trait_fields, &call->traits, NULL);
    qs_put_json_flag(line, "after_op", seen->after_op);
    qs_put_json_flag(line, "partial", dump->is_partial);
    if (call->traits.has_tactic)
        qs_put_json_integer(line, "tactic", call->traits.tactic);
    qs_put_json_open(line, "operands", '[');
    for (int i = 0; i < call->count; i++)
        put_operand(dump, i, line);
    qs_put_json_close(line, ']');
    qs_put_json_open(line, "quantizations", '[');
    for (int i = 0; i < call->traits.quantization_count; i++)
        put_quantization(dump, i, line);
    qs_put_json_close(line, ']');
    put_rows(dump, &call->traits.rows, QS_DUMPED_LISTS, line);
    const struct qs_multiplication *multiplication = &call->traits.multiplication;
    if (multiplication->is_known) {
        open_object(line, "multiplication", qs_multiplication_fields, multiplication, NULL);
        put_rows(dump, &multiplication->rows, QS_DUMPED_PRODUCT_LISTS, line);
        qs_put_json_close(line, '}');
    }
    if (seen->has_kv_scales)
        put_kv_scales(dump, line);
    qs_put_json_close(line, '}');
}
