/* `quantsan audit --layer`: prints the method and the scales that a name resolves to. */
#include "cli/audit/audit.h"
#include "cli/audit/checks/checks.h"
#include "cli/checkpoint/scan/scan.h"
#include "cli/commands.h"
#include "cli/util/fields.h"

/* After this many modules, the text shows only those whose method differs from the first's. */
enum { MAX_SHOWN = 9 };

static json_t *tensor_json(const struct qs_module_tensor *tensor)
{
    const struct qs_stored *stored = tensor->stored;
    json_t *entry = json_pack("{ss ss ss so}", "tensor", stored->name, "role",
                              qs_slot_role(tensor->slot), "format", qs_format_name(tensor), "shape",
                              qs_json_integers(stored->shape, stored->rank));
    float least, most;
    if (qs_scale_range(tensor, &least, &most))
        json_object_update_new(entry, json_pack("{sf sf}", "min", least, "max", most));
    return entry;
}

static void print_module_json(const struct qs_module *module)
{
    json_t *tensors = json_array();
    for (int slot = 0; slot < QS_SLOT_NONE; slot++)
        if (module->tensors[slot])
            json_array_append_new(tensors, tensor_json(module->tensors[slot]));
    const struct qs_method *method = qs_declared_method(module);
    qs_dump_line(QS_FLOAT_DIGITS,
                 json_pack("{ss ss so so}", "type", "module", "layer", module->name, "method",
                           method->coding ? qs_json_text(method->name) : json_null(), "tensors",
                           tensors));
}

static void print_tensor(const struct qs_module_tensor *tensor)
{
    const struct qs_stored *stored = tensor->stored;
    char values[96] = "";
    float least, most;
    bool has_range = qs_scale_range(tensor, &least, &most);
    if (qs_holds_scales(tensor) && stored->elements == 1)
        snprintf(values, sizeof values, ": %.6g", qs_value_at(tensor, 0));
    else if (has_range)
        snprintf(values, sizeof values, ": %.6g to %.6g", least, most);
    size_t length = strlen(tensor->module->name);
    qs_print_line(stdout, "    %s (%s, %s)%s%s",
                  stored->name[length] && length ? stored->name + length + 1
                                                 : qs_leaf(stored->name),
                  qs_format_name(tensor), qs_shape_text(stored->shape, stored->rank).text, values,
                  qs_is_inverted(stored->name) ? ", the inverse of the scale" : "");
}

static void print_modules(struct qs_members members, const struct qs_method *usual)
{
    size_t hidden = 0;
    for (size_t i = 0; i < members.count; i++) {
        const struct qs_module *module = members.at[i];
        const struct qs_method *method = qs_declared_method(module);
        if (i >= MAX_SHOWN && members.are_fused && usual && qs_methods_agree(method, usual)) {
            hidden++;
            continue;
        }
        qs_print_line(stdout, "  %s%s%s", module->name, method->coding ? ": " : "",
                      method->coding ? qs_method_text(method).text : "");
        for (int slot = 0; slot < QS_SLOT_NONE; slot++)
            if (module->tensors[slot])
                print_tensor(module->tensors[slot]);
    }
    if (hidden)
        printf("  and %zu more with the first's method, which --json lists\n", hidden);
}

static struct qs_members find(struct qs_checkpoint *checkpoint, const char *name)
{
    if (!*name || !qs_is_within_name_limits(name))
        qs_refuse("--layer needs a module's name, of at most %d bytes", QS_MAX_NAME_BYTES);
    const struct qs_description *description = checkpoint->description;
    struct qs_members members = qs_look_up(checkpoint, name);
    json_auto_t *text = json_string(name);
    if (!members.count && text && !checkpoint->tensor_count && description->convention &&
        !description->lists_every_tensor) {
        qs_add_virtual_modules(checkpoint, name);
        members = qs_look_up(checkpoint, name);
    }
    return members;
}

int qs_show_layer(struct qs_checkpoint *checkpoint, const char *name, bool as_json)
{
    struct qs_members members = find(checkpoint, name);
    if (!members.count) {
        qs_complain("%s has no module `%s`. Names match by whole dotted parts.",
                    checkpoint->shards.folder, name);
        return QS_EXIT_BAD_INPUT;
    }
    const struct qs_method *first = NULL;
    bool is_mixed = false;
    for (size_t i = 0; i < members.count; i++) {
        members.at[i]->is_wanted = true;
        const struct qs_method *method = qs_declared_method(members.at[i]);
        if (qs_has_method(members.at[i])) {
            first = first ?: method;
            is_mixed |= !qs_methods_agree(first, method);
        }
    }
    qs_scan_checkpoint(checkpoint, QS_SCAN_WANTED);

    bool is_mismatch = is_mixed && members.are_fused;
    const struct qs_method *method = first ?: &qs_plain;
    if (as_json) {
        qs_dump_line(QS_FLOAT_DIGITS,
                     json_pack("{ss so so sI sb}", "type", "resolution", "layer",
                               qs_json_text(name), "method",
                               qs_json_text(is_mixed ? "mixed" : method->name), "modules",
                               (json_int_t)members.count, "mismatch", is_mismatch));
        for (size_t i = 0; i < members.count; i++)
            print_module_json(members.at[i]);
    } else {
        QS_AUTO char *basis = qs_basis_text(checkpoint);
        qs_print_line(stdout, "%s: %s (%s)", name, is_mixed ? "mixed" : qs_method_text(method).text,
                      basis);
        print_modules(members, first);
        if (is_mismatch)
            printf("[quantsan] ERROR %s: an engine loads these modules into one layer.\n",
                   qs_finding_names[QS_FOUND_METHOD_MISMATCH]);
    }
    free(members.at);
    return is_mismatch ? QS_EXIT_ERRORS : QS_EXIT_CLEAN;
}
