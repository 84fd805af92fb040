/* Finds the modules that a measure belongs to, and the forms in which engines pass their scales. A
 * named site is held to its own layer, and an unnamed one to all layers. */
#include "cli/audit/used_scale.h"

#include <math.h>

#include "cli/checkpoint/scan/scan.h"
#include "cli/util/fields.h"
#include "device/format/thresholds.h"

struct range {
    float least, most;
};

static const struct range one = {1, 1};

bool qs_is_kv_role(const json_t *line)
{
    return qs_is_among(qs_text_of(line, "role"),
                       (const char *const[]){"k_scale", "v_scale", "q_scale", NULL});
}

bool qs_is_of_16_bit_cache(const json_t *measure)
{
    return qs_is_among(qs_text_of(measure, "cache"),
                       (const char *const[]){"bf16", "fp16", "fp32", NULL});
}

/* Zeros if there is no such scale. */
static struct range range_of(const struct qs_module_tensor *scale, float factor)
{
    struct range range = {0};
    qs_dequantizing_range(scale, &range.least, &range.most);
    return (struct range){range.least * factor, range.most * factor};
}

static struct range product(struct range left, struct range right)
{
    return (struct range){left.least * right.least, left.most * right.most};
}

static struct range joined(struct range left, struct range right)
{
    if (!left.most || !right.most)
        return left.most ? left : right;
    return (struct range){fminf(left.least, right.least), fmaxf(left.most, right.most)};
}

/* A rank may have any part of a scale with several values. */
static bool holds(struct range range, float used)
{
    return range.most && (qs_scales_agree(used, range.least) || qs_scales_agree(used, range.most) ||
                          (range.least < used && used < range.most));
}

static struct qs_members look_up(struct qs_calibration *calibration, const char *name)
{
    calibration->found = calibration->found ?: json_object();
    if (qs_id_of(calibration->found, name) < 0) {
        json_object_set_new_nocheck(calibration->found, name,
                                    json_integer(calibration->members.count));
        QS_APPEND(calibration->members, qs_look_up(calibration->checkpoint, name));
    }
    return calibration->members.at[qs_id_of(calibration->found, name)];
}

/* Engines and checkpoints put a multimodal model's `language_model` in different places. */
static struct qs_members members_of(struct qs_calibration *calibration, const json_t *measure,
                                    bool of_whole_layer)
{
    const char *name = qs_text_of(measure, "layer"), *layers = strstr(name, ".layers.");
    if (!*name || !qs_is_within_name_limits(name))
        return (struct qs_members){0};
    if (layers && strstr(name, "language_model"))
        name = layers + 1;
    size_t length = of_whole_layer ? qs_layer_length(name) : 0;
    return look_up(calibration, qs_name_prefix(name, length ?: strlen(name)).text);
}

/* `used` is free of the softmax scale. An engine may quantize its queries with K's scale, or with
 * none, and MLA's one entry has K's scale for V too. */
static enum qs_use use_of_kv(const struct qs_calibration *calibration, const json_t *measure,
                             const struct qs_module *module, float used,
                             const struct qs_module_tensor **scale)
{
    struct qs_module_tensor *const *tensors = module->tensors;
    const struct qs_module_tensor *key = tensors[QS_SLOT_K] ?: tensors[QS_SLOT_KV];
    bool is_q = qs_field_is(measure, "role", "q_scale");
    bool is_v = qs_field_is(measure, "role", "v_scale");
    *scale = is_q ? tensors[QS_SLOT_Q] : is_v ? tensors[QS_SLOT_V] ?: key : key;
    struct range own = range_of(*scale, calibration->factor);
    struct range k = range_of(key, calibration->factor);
    struct range q = range_of(tensors[QS_SLOT_Q], calibration->factor);
    bool is_folded = qs_count_of(measure, "head_size");
    if (!own.most)
        return QS_USE_UNKNOWN;
    if (qs_is_of_16_bit_cache(measure)) {
        bool is_applied = !is_folded || holds(own, used) || holds(product(own, q), used);
        return is_applied && !holds(one, used) ? QS_USE_DIFFERS : QS_USE_NOT_NEEDED;
    }

    bool with_query = is_folded && qs_flag_of(measure, "with_query");
    /* SGLang rescales an FP8 cache's scale by the largest code of an NVFP4 one. */
    if (holds(own, used) || (qs_field_is(measure, "cache", "e2m1") && holds(own, used / 6)) ||
        ((is_q || (is_v && calibration->softmax.is_mla)) && holds(k, used)) ||
        (with_query && (holds(product(own, q), used) || holds(product(own, k), used))))
        return QS_USE_AGREES;
    bool is_default =
        is_folded ? holds(one, used) || (with_query && holds(q, used)) : qs_is_default(used);
    return is_default ? QS_USE_DEFAULT : QS_USE_DIFFERS;
}

/* The checkpoint's scale that explains most, or else the first. */
static void hold_kv(const struct qs_calibration *calibration, struct qs_members members, float used,
                    struct qs_used_scale *best)
{
    static const int merits[QS_USE_COUNT] = {
        [QS_USE_DIFFERS] = 1, [QS_USE_DEFAULT] = 2, [QS_USE_NOT_NEEDED] = 3, [QS_USE_AGREES] = 4};
    for (size_t i = 0; i < members.count; i++) {
        const struct qs_module_tensor *scale;
        enum qs_use use = use_of_kv(calibration, best->measure, members.at[i], used, &scale);
        if (merits[use] > merits[best->use]) {
            best->use = use;
            best->scale = scale;
            best->used = used;
        }
    }
}

/* A folded measure is the softmax scale times the root of the head size that its kernel had. */
static void hold_folded(const struct qs_calibration *calibration, struct qs_members members,
                        float value, struct qs_used_scale *result)
{
    double head = (double)qs_count_of(result->measure, "head_size");
    if (calibration->softmax.scale)
        hold_kv(calibration, members, (float)(value / sqrt(head) / calibration->softmax.scale),
                result);
    bool may_be_mla = head > 256 && head != 512;
    if (calibration->softmax.is_usual && !may_be_mla)
        hold_kv(calibration, members, value, result);
}

static bool is_down(const struct qs_module *module)
{
    return qs_is_among(qs_leaf(module->name), (const char *const[]){"down_proj", "w2", NULL});
}

/* What an engine makes one scale of: fused shards, or one projection of all experts. */
struct input_group {
    const struct qs_module_tensor *largest;
    struct range inputs, weights;
    bool is_inverted;
};

static void add_to_group(const struct qs_module *module, float factor, struct input_group *group)
{
    struct qs_module_tensor *const *tensors = module->tensors;
    const struct qs_module_tensor *weight = tensors[QS_SLOT_GLOBAL] ?: tensors[QS_SLOT_SCALE];
    struct range input = range_of(tensors[QS_SLOT_INPUT], factor);
    if (!input.most)
        return;
    group->largest = input.most > group->inputs.most ? tensors[QS_SLOT_INPUT] : group->largest;
    group->is_inverted = qs_is_inverted(tensors[QS_SLOT_INPUT]->stored->name);
    group->inputs = joined(group->inputs, input);
    if (tensors[QS_SLOT_GLOBAL] || qs_scalar(weight))
        group->weights = joined(group->weights, range_of(weight, factor));
}

/* An input's scale may be passed inverted, or multiplied into the weight's. */
static bool holds_input(struct range inputs, struct range weights, float used)
{
    return holds(inputs, used) || (!qs_is_default(used) && (holds(inputs, 1 / used) ||
                                                            holds(product(inputs, weights), used)));
}

/* One scale for the whole group is the largest, or the largest of those that are stored inverted.
 */
static bool group_holds(const struct input_group *group, bool takes_largest, float used)
{
    struct range least = {group->inputs.least, group->inputs.least};
    struct range most = {group->inputs.most, group->inputs.most};
    if (!takes_largest)
        return holds_input(group->inputs, group->weights, used);
    return holds_input(most, group->weights, used) ||
           (group->is_inverted && holds_input(least, group->weights, used));
}

static bool any_holds(const struct qs_calibration *calibration, struct qs_members members,
                      float used, const struct qs_module_tensor **example)
{
    for (size_t i = 0; i < members.count; i++) {
        struct input_group group = {0};
        add_to_group(members.at[i], calibration->factor, &group);
        *example = *example ?: group.largest;
        if (group_holds(&group, false, used) ||
            holds(range_of(members.at[i]->tensors[QS_SLOT_Q], calibration->factor), used))
            return true;
    }
    return false;
}

/* False for a parent such as attention, whose quantizer makes queries. */
static bool is_one_linear_layer(struct qs_members members)
{
    const char *first = members.at[0]->name;
    for (size_t i = 1; i < members.count; i++) {
        const char *name = members.at[i]->name;
        if (!(qs_experts_length(name) && qs_experts_length(first)) &&
            !(qs_fusion_of(name) && qs_fusion_of(name) == qs_fusion_of(first)))
            return false;
    }
    return true;
}

static void hold_named_input(struct qs_calibration *calibration, struct qs_members members,
                             struct qs_used_scale *result)
{
    const json_t *measure = result->measure;
    struct input_group groups[2] = {0};
    for (size_t i = 0; i < members.count; i++)
        add_to_group(members.at[i], calibration->factor, &groups[is_down(members.at[i])]);
    /* Under expert parallelism, a rank takes the largest of its own experts. */
    bool has_experts = qs_experts_length(members.at[0]->name);
    bool takes_largest = qs_number_of(measure, "min") == qs_number_of(measure, "max") &&
                         !(has_experts && qs_id_of(measure, "rank") >= 0);
    result->scale = groups[0].largest ?: groups[1].largest;
    result->may_be_weights = !has_experts && members.at[0]->tensors[QS_SLOT_GLOBAL];
    if (group_holds(&groups[0], takes_largest, result->used) ||
        group_holds(&groups[1], takes_largest, result->used))
        result->use = QS_USE_AGREES;
    /* A quantizer is placed before the next checked op, which need not be the one that it feeds. */
    else if (*qs_text_of(measure, "placed") &&
             any_holds(calibration, members_of(calibration, measure, true), result->used,
                       &result->scale))
        result->scale = NULL;
}

static void hold_input(struct qs_calibration *calibration, struct qs_members members, float used,
                       struct qs_used_scale *result)
{
    result->used = used;
    if (!result->is_named)
        result->use =
            any_holds(calibration, members, used, &result->scale) ? QS_USE_AGREES : QS_USE_UNKNOWN;
    else if (is_one_linear_layer(members))
        hold_named_input(calibration, members, result);
    /* A scale that is not known to be static may be dynamic, unless it is exactly 1. */
    if (!result->scale)
        result->use = QS_USE_UNKNOWN;
    else if (!result->use && qs_is_default(used))
        result->use = QS_USE_DEFAULT;
    else if (!result->use && qs_flag_of(result->measure, "static"))
        result->use = QS_USE_DIFFERS;
}

struct qs_used_scale qs_hold_to_checkpoint(struct qs_calibration *calibration,
                                           const json_t *measure)
{
    const struct qs_checkpoint *checkpoint = calibration->checkpoint;
    bool is_kv = qs_is_kv_role(measure);
    struct qs_members members = members_of(calibration, measure, is_kv);
    bool is_stray = !members.count && *qs_text_of(measure, "layer");
    bool is_named = members.count && (is_kv || !qs_field_is(measure, "placed", "after"));
    if (!is_named)
        members = (struct qs_members){checkpoint->modules, checkpoint->module_count, false};

    struct qs_used_scale worst = {0};
    for (int end = 0; end < 2; end++) {
        struct qs_used_scale result = {
            .measure = measure, .is_named = is_named, .is_stray = is_stray};
        float value = (float)qs_number_of(measure, end ? "max" : "min");
        if (!is_kv)
            hold_input(calibration, members, value, &result);
        else if (qs_count_of(measure, "head_size"))
            hold_folded(calibration, members, value, &result);
        else
            hold_kv(calibration, members, value, &result);
        worst = !end || result.use > worst.use ? result : worst;
    }
    return worst;
}

void qs_free_calibration(struct qs_calibration *calibration)
{
    for (int i = 0; i < calibration->members.count; i++)
        free(calibration->members.at[i].at);
    free(calibration->members.at);
    json_decref(calibration->found);
}
