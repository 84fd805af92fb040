/* Compares the scales that a run used with its checkpoint's. A named site is compared with its
 * own layer, and an unnamed one with all layers. */
#include "cli/audit/reference.h"

#include "cli/audit/checks/checks.h"
#include "cli/checkpoint/scan/scan.h"
#include "cli/commands.h"
#include "cli/merge/logs.h"
#include "cli/util/fields.h"
#include "device/format/thresholds.h"

static const struct role {
    const char *name;
    unsigned slots;
    enum qs_finding if_default, if_different;
} roles[] = {
    {"k_scale", QS_HAS(K) | QS_HAS(KV), QS_FOUND_KV_SCALE_DEFAULT, QS_FOUND_KV_SCALE_MISMATCH},
    {"v_scale", QS_HAS(V) | QS_HAS(KV), QS_FOUND_KV_SCALE_DEFAULT, QS_FOUND_KV_SCALE_MISMATCH},
    {"input_scale", QS_HAS(INPUT), QS_FOUND_SCALE_STALE, QS_FOUND_SCALE_STALE},
};

enum { ROLES = sizeof roles / sizeof *roles };

enum outcome { UNCOMPARED, AGREES, DEFAULTED, DIFFERS, OUTCOMES };

struct result {
    enum outcome outcome;
    json_t *measure;
    const struct qs_module_tensor *scale; /* the checkpoint's, or an example */
    float used;
    bool is_named;
};

const struct qs_checkpoint *qs_open_checkpoint_scales(const char *path)
{
    if (!path)
        return NULL;
    struct qs_checkpoint *checkpoint = qs_need(malloc(sizeof *checkpoint));
    qs_open_checkpoint(checkpoint, path);
    qs_scan_checkpoint(checkpoint, QS_SCAN_SCALARS);
    if (qs_complain_of_problems(checkpoint))
        exit(QS_EXIT_BAD_INPUT);
    if (!checkpoint->shards.count)
        qs_refuse("%s holds no *.safetensors file", path);
    return checkpoint;
}

/* `measures` is keyed by rank, place and operand, and then by value. */
static void collect_measure(json_t *line, void *measures)
{
    static const char *const fields[] = {"layer",   "placed", "position", "op",
                                         "operand", "role",   "rank",     NULL};
    bool is_kv = qs_field_is(line, "role", "k_scale") || qs_field_is(line, "role", "v_scale");
    if (!json_is_number(json_object_get(line, "min")) ||
        !(qs_flag_of(line, "static") ||
          (is_kv && (float)qs_number_of(line, "min") == (float)qs_number_of(line, "max"))))
        return;
    QS_AUTO char *key = qs_key_of(line, fields);
    QS_AUTO char *range = qs_key_of(line, (const char *const[]){"min", "max", NULL});
    json_object_set(qs_member(measures, key, json_object), range, line);
}

/* An engine may keep any part of a scale with several values. It may pass an activation's scale
 * inverted, or multiplied into the weight's. */
static bool accounts_for(const struct qs_module_tensor *scale, float used)
{
    float least, most;
    if (!qs_dequantizing_range(scale, &least, &most))
        return false;
    float forms[] = {used, used, used};
    if (scale->slot == QS_SLOT_INPUT && !qs_is_default(used)) {
        struct qs_module_tensor *const *tensors = scale->module->tensors;
        forms[1] = 1 / used;
        forms[2] = used / (qs_scalar(tensors[QS_SLOT_GLOBAL] ?: tensors[QS_SLOT_SCALE]) ?: 1);
    }
    for (size_t i = 0; i < sizeof forms / sizeof *forms; i++)
        if (qs_scales_agree(forms[i], least) || qs_scales_agree(forms[i], most) ||
            (least < forms[i] && forms[i] < most))
            return true;
    return false;
}

static void compare(struct result *result, const struct role *role, struct qs_members members)
{
    float ends[] = {(float)qs_number_of(result->measure, "min"),
                    (float)qs_number_of(result->measure, "max")};
    for (int end = 0; end < 2 && result->outcome <= AGREES; end++) {
        bool agrees = false;
        for (size_t i = 0; i < members.count && !agrees; i++) {
            for (int slot = 0; slot < QS_SLOT_NONE; slot++) {
                const struct qs_module_tensor *scale = members.at[i]->tensors[slot];
                if (!(role->slots & 1U << slot) || !scale || !scale->least_inverted)
                    continue;
                result->scale = result->scale ?: scale;
                agrees |= accounts_for(scale, ends[end]);
            }
        }
        result->used = ends[end];
        if (result->scale)
            result->outcome = agrees ? AGREES : qs_is_default(ends[end]) ? DEFAULTED : DIFFERS;
    }
}

/* A cache's ops belong to their layer as a whole. Engines and checkpoints put a multimodal model's
 * `language_model` in different places. */
static struct qs_members members_for(const struct qs_checkpoint *checkpoint, const json_t *measure,
                                     bool is_kv)
{
    const char *name = qs_text_of(measure, "layer"), *layers = strstr(name, ".layers.");
    if (!*name || !qs_is_within_name_limits(name) || (!is_kv && *qs_text_of(measure, "placed")))
        return (struct qs_members){0};
    if (layers && strstr(name, "language_model"))
        name = layers + 1;
    size_t length = is_kv ? qs_layer_length(name) : 0;
    return qs_look_up(checkpoint, qs_name_prefix(name, length ?: strlen(name)).text);
}

static struct result compare_measure(const struct qs_checkpoint *checkpoint,
                                     const struct role *role, json_t *measure)
{
    struct qs_members named = members_for(checkpoint, measure, role->slots != QS_HAS(INPUT));
    struct qs_members all = {checkpoint->modules, checkpoint->module_count, false};
    struct result result = {.measure = measure, .is_named = named.count};
    compare(&result, role, named.count ? named : all);
    free(named.at);
    return result;
}

/* Warm-up may pass dummy scales, so a site passes if any one of its measures agrees. */
static struct result compare_site(const struct qs_checkpoint *checkpoint, const struct role *role,
                                  json_t *measures)
{
    struct result result = {0};
    QS_FOR_MEMBERS (measures, range, measure)
        if (result.outcome != AGREES && qs_field_is(measure, "role", role->name))
            result = compare_measure(checkpoint, role, measure);
    return result;
}

static json_t *finding_of(const struct result *result, const struct role *role, json_int_t sites,
                          bool any_agrees)
{
    static const char *const fields[] = {"op",     "role",     "operand", "layer",
                                         "placed", "position", "caller",  NULL};
    /* An unnamed site may belong to a speculative draft model, which has other scales or none.
     * */
    bool is_error = result->is_named || (result->outcome == DEFAULTED && !any_agrees);
    float least, most;
    qs_dequantizing_range(result->scale, &least, &most);
    QS_AUTO char *tensor = qs_escaped(result->scale->stored->name);
    QS_AUTO char *others = qs_sprintf("\n%lld more sites differ likewise.", sites - 1);
    json_t *text = json_sprintf(
        "%s: the run used %.4g, %s %s is %.4g.%s\nNext: %s", role->name, result->used,
        result->is_named ? "and the checkpoint's" : "which no layer of the checkpoint has. Its",
        tensor, most, sites > 1 ? others : "",
        result->outcome == DEFAULTED
            ? "see that the loader knows this tensor's name, and copies its value."
            : "see that this is the checkpoint that was served, and what rescales it.");
    json_t *line = json_pack(
        "{ss ss ss ss ss sI s[] so}", "type", "finding", "severity", is_error ? "error" : "warning",
        "kind",
        qs_finding_names[result->outcome == DEFAULTED ? role->if_default : role->if_different],
        "format", "fp32", "tensor", result->scale->stored->name, "count", sites, "first", "text",
        text);
    json_object_set_new(line, "used", json_real(result->used));
    json_object_set_new(line, "calibrated", json_real(most));
    qs_copy_fields(line, result->measure, fields);
    return line;
}

static bool outranks(const struct result *left, const struct result *right)
{
    if (left->is_named != right->is_named)
        return left->is_named;
    return qs_id_of(left->measure, "position") < qs_id_of(right->measure, "position");
}

/* Returns the summary's entry. The first site to show a fault reports it for all. */
static json_t *check_role(const struct qs_checkpoint *checkpoint, json_t *sites,
                          const struct role *role, struct qs_source *source)
{
    struct result firsts[OUTCOMES] = {0};
    json_int_t counts[OUTCOMES] = {0};
    QS_FOR_MEMBERS (sites, key, measures) {
        struct result result = compare_site(checkpoint, role, measures);
        if (!result.measure)
            continue;
        if (!counts[result.outcome]++ || outranks(&result, &firsts[result.outcome]))
            firsts[result.outcome] = result;
    }
    for (enum outcome outcome = DEFAULTED; outcome <= DIFFERS; outcome++)
        if (firsts[outcome].scale)
            qs_source_add(source,
                          finding_of(&firsts[outcome], role, counts[outcome], counts[AGREES]));
    json_t *reasons = counts[UNCOMPARED]
                          ? json_pack("{sI}", "the checkpoint has none", counts[UNCOMPARED])
                          : json_object();
    return json_pack("{ss ss sI sI so}", "op", role->name, "kind", "checkpoint", "checked",
                     counts[AGREES] + counts[DEFAULTED] + counts[DIFFERS], "unchecked",
                     counts[UNCOMPARED], "reasons", reasons);
}

void qs_read_and_compare(const struct qs_checkpoint *checkpoint, struct qs_report *report,
                         json_t *files)
{
    json_auto_t *sites = json_object();
    report->see_measure = collect_measure;
    report->context = sites;
    qs_read_logs(report, files);
    report->see_measure = NULL;

    struct qs_source *source = qs_source_open(report, checkpoint->shards.folder);
    json_t *ops = json_array();
    json_int_t compared = 0;
    unsigned held = 0, wanted = 0;
    for (const struct role *role = roles; role < roles + ROLES; role++) {
        json_t *entry = check_role(checkpoint, sites, role, source);
        compared += qs_count_of(entry, "checked");
        wanted |= role->slots;
        json_array_append_new(ops, entry);
    }
    qs_source_add(source, json_pack("{ss so sb}", "type", "summary", "ops", ops, "final", true));
    qs_source_close(source);
    for (size_t i = 0; i < checkpoint->module_count; i++)
        held |= qs_slots_of(checkpoint->modules[i]);
    if (!compared && held & wanted)
        qs_add_problem(
            report, QS_EXIT_UNCHECKED,
            "NOT COMPARED: the checkpoint has KV or activation scales, and the run showed none.");
}
