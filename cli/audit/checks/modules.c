/* One module: is it stored as described, and are its scales there, in the shapes that fit? */
#include "cli/audit/checks/checks.h"
#include "cli/checkpoint/fit.h"
#include "cli/merge/fields.h"
#include "core/call/call.h"

#define MEND_DESCRIPTION "correct the description, or export the module as it says."

unsigned qs_slots_of_kin(const struct qs_audit *audit, const char *name)
{
    return (unsigned)qs_count_of(audit->kin, qs_name_pattern(name).text);
}

void qs_add_to_kin(struct qs_audit *audit, const char *name, unsigned slots)
{
    struct qs_name pattern = qs_name_pattern(name);
    json_int_t known = qs_count_of(audit->kin, pattern.text);
    if (slots & ~known)
        qs_set_number(audit->kin, pattern.text, known | slots);
}

static bool is_coded(const struct qs_module *module)
{
    const struct qs_tensor *weight = module->tensors[QS_SLOT_WEIGHT];
    return weight && !qs_can_hold(weight->stored, QS_CODING_PLAIN);
}

static void check_storage(struct qs_audit *audit, struct qs_module *module, bool any_is_coded)
{
    const struct qs_description *description = audit->checkpoint->description;
    const struct qs_method *described = &module->described.method;
    const struct qs_tensor *weight = module->tensors[QS_SLOT_WEIGHT];
    struct qs_defect defect = qs_about_weight(module, "method-mismatch", MEND_DESCRIPTION);
    if (!weight) {
        /* Draft layers are often described, and shipped apart. */
        defect.is_warning = !module->tensor_count;
        if (qs_is_known(described) && !module->is_partial && !qs_ends_with(module->name, "experts"))
            qs_report_defect(audit, defect, "%s describes it as %s, and no file holds it",
                             description->file, qs_method_text(described).text);
    } else if (!described->coding) {
        if (description->lists_every_tensor && is_coded(module) && qs_has_method(module))
            qs_report_defect(audit, defect, "it is stored as %s, and %s does not list it",
                             module->method.name, description->file);
    } else if (weight->stored->bits && !qs_can_hold(weight->stored, described->coding)) {
        /* An engine may build a whole tower, such as a vision encoder, without quantization. */
        defect.is_warning = module->described.by_class && !is_coded(module) && any_is_coded &&
                            !qs_slots_of_kin(audit, module->name) &&
                            !module->tensors[QS_SLOT_SCALE];
        defect.fields = json_pack("{so ss}", "described", qs_json_text(described->name), "stored",
                                  weight->stored->dtype);
        qs_report_defect(audit, defect, "it is stored as %s, and %s describes it as %s",
                         weight->stored->dtype, description->file, qs_method_text(described).text);
    }
}

/* ModelOpt writes two files, and engines differ in which they read. */
static bool check_second_file(struct qs_audit *audit, struct qs_module *module)
{
    struct qs_description *description = audit->checkpoint->description;
    if (!description->second || !is_coded(module) || !module->described.method.coding)
        return false;
    struct qs_method other = qs_resolve(description->second, module->name, true).method;
    if (qs_methods_agree(&other, &module->described.method))
        return false;
    qs_report_defect(
        audit,
        qs_about_weight(module, "method-mismatch",
                        "make the two files agree. Engines differ in which they read."),
        "%s describes it as %s, and %s as %s", description->file,
        qs_method_text(&module->described.method).text, description->second->file,
        qs_method_text(&other).text);
    return true;
}

/* `spellings` are the names that the checkpoint's other modules give their scales. */
static void check_presence(struct qs_audit *audit, struct qs_module *module,
                           const char *const *spellings, bool any_is_scaled)
{
    unsigned needs = module->method.needs, kin = qs_slots_of_kin(audit, module->name);
    if (module->method.is_inferred && is_coded(module))
        needs |= kin & (QS_HAS(SCALE) | (qs_experts_length(module->name) ? QS_HAS(INPUT) : 0));
    if (module->tensors[QS_SLOT_PRODUCT])
        needs &= ~QS_HAS(SCALE);
    if (module->is_partial || !is_coded(module) ||
        (!qs_is_known(&module->method) && !module->method.is_inferred))
        return;
    for (enum qs_slot slot = QS_SLOT_SCALE; slot <= QS_SLOT_INPUT; slot++) {
        if (!(needs & 1U << slot) || module->tensors[slot])
            continue;
        bool is_unreached = slot == QS_SLOT_INPUT && qs_experts_length(module->name);
        struct qs_defect defect = {
            "scale-missing",
            /* Weights that were only cast to FP8 have no scales at all. */
            .is_warning = module->method.is_inferred && !any_is_scaled, .module = module,
            .slot = slot, .absent = spellings[slot],
            .next = is_unreached
                        ? QS_RECALIBRATE
                        : "export it again. An engine would use 1.0, or what is in memory."};
        qs_report_defect(audit, defect, "it is absent, and a weight in %s needs it%s",
                         qs_method_text(&module->method).text,
                         is_unreached ? ". Calibration may never have reached this expert" : "");
    }
}

static bool has_format(const struct qs_tensor *scale)
{
    enum qs_format wanted = scale->module->method.scale_format;
    if (scale->slot != QS_SLOT_SCALE || !qs_is_known(&scale->module->method) ||
        !scale->stored->bits)
        return true;
    if (wanted != QS_FP32)
        return scale->format == wanted;
    return scale->format == QS_E8M0 || qs_can_hold(scale->stored, QS_CODING_PLAIN);
}

static void check_shape(struct qs_audit *audit, const struct qs_tensor *scale)
{
    const struct qs_method *method = &scale->module->method;
    struct qs_defect defect = {
        "scale-shape", .tensor = scale,
        .next = "check that it was made for this weight, with the described granularity."};
    struct qs_scale_fit fit = qs_fit_scale(scale);
    if (!has_format(scale)) {
        const char *wanted = qs_formats[method->scale_format].name;
        defect.fields = json_pack("{ss ss}", "misfit", "dtype", "expected_format", wanted);
        defect.next = "see that the scales were not cast along with the model.";
        qs_report_defect(audit, defect, "%s takes scales in %s", method->name, wanted);
    } else if (fit.outcome == QS_FIT_NONE && !method->granularity.kind &&
               scale->slot == QS_SLOT_SCALE) {
        defect.fields = json_pack("{ss s[]}", "misfit", "axes", "expected_shapes");
        qs_report_defect(audit, defect, "no granularity gives that shape for %s values",
                         qs_shape_text(fit.basis.extent, fit.basis.rank).text);
    } else if (fit.outcome == QS_FIT_NONE) {
        struct qs_shape shape = qs_granularity_shape(fit.granularity, &fit.basis);
        uint64_t count = qs_elements_from(&shape, 0), found = scale->stored->elements;
        defect.fields = json_pack("{ss s[o]}", "misfit",
                                  found < count   ? "short"
                                  : found > count ? "axes"
                                                  : "order",
                                  "expected_shapes", qs_shape_json(shape.extent, shape.rank));
        qs_report_defect(audit, defect, "a weight of %s values needs %s (one %s)",
                         qs_shape_text(fit.basis.extent, fit.basis.rank).text,
                         qs_shape_text(shape.extent, shape.rank).text,
                         qs_granularity_text(fit.granularity).text);
    }
}

void qs_audit_modules(struct qs_audit *audit)
{
    struct qs_module **modules = audit->checkpoint->modules;
    size_t count = audit->checkpoint->module_count;
    const char *spellings[] = {[QS_SLOT_SCALE] = "weight_scale",
                               [QS_SLOT_GLOBAL] = "weight_scale_2",
                               [QS_SLOT_PRODUCT] = "deq_scale",
                               [QS_SLOT_INPUT] = "input_scale"};
    unsigned all = 0;
    for (size_t i = 0; i < count; i++) {
        if (!is_coded(modules[i]))
            continue;
        all |= qs_slots_of(modules[i]);
        qs_add_to_kin(audit, modules[i]->name, qs_slots_of(modules[i]));
        for (enum qs_slot slot = QS_SLOT_SCALE; slot <= QS_SLOT_INPUT; slot++)
            if (modules[i]->tensors[slot])
                spellings[slot] = modules[i]->tensors[slot]->stored->name +
                                  strlen(modules[i]->name) + (*modules[i]->name != '\0');
    }
    bool files_differ = false;
    for (size_t i = 0; i < count; i++) {
        check_storage(audit, modules[i], all);
        files_differ = files_differ || check_second_file(audit, modules[i]);
        check_presence(audit, modules[i], spellings, all & QS_HAS(SCALE));
        for (enum qs_slot slot = QS_SLOT_SCALE; slot <= QS_SLOT_INPUT; slot++)
            if (modules[i]->tensors[slot])
                check_shape(audit, modules[i]->tensors[slot]);
    }
}
