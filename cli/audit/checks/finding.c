/* Writes the audit's findings as log lines. */
#include "base/line.h"
#include "cli/audit/checks/checks.h"
#include "cli/util/fields.h"
#include "core/call/call.h"
#include "core/call/index.h"

struct qs_name qs_shape_text(const uint64_t *extents, int rank)
{
    struct qs_name shape = {"scalar"};
    qs_put_numbers(&QS_LINE(shape.text), extents, rank, " x ");
    return shape;
}

static void unravel(const struct qs_stored *tensor, struct qs_bad_values where, uint64_t *index)
{
    qs_unflatten(tensor->shape, tensor->rank,
                 where.count && tensor->elements ? ~where.first_inverted : 0, index);
}

struct qs_name qs_index_text(const struct qs_module_tensor *tensor, struct qs_bad_values where)
{
    uint64_t index[QS_STORED_MAX_RANK];
    unravel(tensor->stored, where, index);
    struct qs_name text;
    struct qs_line line = QS_LINE(text.text);
    qs_put(&line, "[");
    qs_put_numbers(&line, index, tensor->stored->rank, ", ");
    qs_put(&line, "]");
    return text;
}

const char *qs_format_name(const struct qs_module_tensor *tensor)
{
    if (tensor->slot == QS_SLOT_WEIGHT && tensor->module->method.coding == QS_CODING_FP4)
        return qs_formats[QS_E2M1].name;
    return tensor->format == QS_NOT_A_FORMAT ? tensor->stored->dtype
                                             : qs_formats[tensor->format].name;
}

struct qs_defect qs_about_weight(struct qs_module *module, enum qs_finding kind, const char *next)
{
    return (struct qs_defect){.kind = kind,
                              .tensor = module->tensors[QS_SLOT_WEIGHT],
                              .module = module,
                              .slot = QS_SLOT_WEIGHT,
                              .absent = "weight",
                              .next = next};
}

/* Returns how the text names the tensor. */
static char *add_tensor(json_t *line, const struct qs_defect *defect)
{
    const struct qs_module_tensor *tensor = defect->tensor;
    if (!tensor) {
        char *name = qs_sprintf("%s.%s", defect->module->name, defect->absent);
        json_object_update_new(line, json_pack("{ss si s[]}", "tensor", name, "count", 1, "first"));
        return name;
    }
    const struct qs_stored *stored = tensor->stored;
    uint64_t index[QS_STORED_MAX_RANK];
    unravel(stored, defect->where, index);
    json_object_update_new(line, json_pack("{ss so ss so sI so}", "tensor", stored->name, "shard",
                                           qs_json_text(strrchr(tensor->shard->path, '/') + 1),
                                           "format", qs_format_name(tensor), "shape",
                                           qs_json_integers(stored->shape, stored->rank), "count",
                                           (json_int_t)(defect->where.count ?: stored->elements),
                                           "first", qs_json_integers(index, stored->rank)));
    bool is_stack = qs_experts_length(tensor->module->name) && stored->rank && defect->where.count;
    if (is_stack && !json_object_get(line, "expert"))
        qs_set_number(line, "expert", (json_int_t)index[0]);
    return qs_sprintf("%s (%s, %s)", stored->name, qs_format_name(tensor),
                      qs_shape_text(stored->shape, stored->rank).text);
}

static bool is_one_too_many(struct qs_audit *audit, const struct qs_defect *defect)
{
    char key[64];
    snprintf(key, sizeof key, "%d %d %d", defect->kind, defect->is_warning, defect->slot);
    json_int_t count = qs_increment(audit->alike, key);
    audit->unlisted += count > QS_MAX_ALIKE;
    return count > QS_MAX_ALIKE;
}

void qs_report_defect(struct qs_audit *audit, struct qs_defect defect, const char *format, ...)
{
    if (defect.tensor) {
        defect.module = defect.tensor->module;
        defect.slot = defect.tensor->slot;
    }
    struct qs_module *module = defect.module;
    ++*(defect.is_warning ? &module->warnings : &module->errors);
    if (is_one_too_many(audit, &defect)) {
        json_decref(defect.fields);
        return;
    }
    json_t *line =
        json_pack("{ss ss ss ss ss ss sI}", "type", "finding", "severity",
                  defect.is_warning ? "warning" : "error", "kind", qs_finding_names[defect.kind],
                  "op", "checkpoint", "role", qs_slot_role(defect.slot), "layer", module->name,
                  "position", (json_int_t)module->position);
    if (qs_expert_number(module->name) >= 0)
        qs_set_number(line, "expert", qs_expert_number(module->name));
    QS_AUTO char *subject = add_tensor(line, &defect);
    json_object_update_new(line, defect.fields);

    QS_FORMAT_ARGUMENTS(cause, format);
    QS_AUTO char *raw = qs_sprintf("%s: %s", subject, cause), *safe = qs_escaped(raw);
    json_object_set_new(line, "text", json_sprintf("%s\nNext: %s", safe, defect.next));
    qs_source_add(audit->source, line);
}
