/* Parses and binds:
 *
 *     quantizes SOURCE RESULT scales=SCALES block=N [GLOBAL] [epsilon=E]
 *     quantizes SOURCE RESULT emulates=RECIPE [block=N] [GLOBAL] [epsilon=E]
 *     quantizes SOURCE RESULT GLOBAL
 *
 * Each may also have the word `deep`.
 */
#include <strings.h>

#include "core/options.h"
#include "shim/rules/binding.h"
#include "shim/rules/parser.h"

static const char *const recipe_names[] = {"nvfp4", "mxfp4", "mxfp8"};
static const struct {
    enum qs_format codes, scales;
    int block;
} recipes[] = {{QS_E2M1, QS_E4M3, 16}, {QS_E2M1, QS_E8M0, 32}, {QS_E4M3, QS_E8M0, 32}};

/* A static scale has no blocks, but its source is measured in pieces all the same. */
enum { VALUES_PER_THREAD = 16 };

static bool is_static(const struct qs_quantizes *line)
{
    return line->scales.name == QS_NO_ARGUMENT && line->recipe < 0;
}

static bool parse_setting(const struct qs_parser *parser, char *word, struct qs_quantizes *line)
{
    enum { SCALES = QS_GLOBAL_AMAX + 1, EMULATES, BLOCK, EPSILON };
    static const char *const settings[] = {"global",   "inverse-global", "global-amax", "scales",
                                           "emulates", "block",          "epsilon"};
    int setting = qs_parse_setting(parser, &word, settings, QS_LENGTH(settings));
    if (setting < 0)
        return false;
    switch (setting) {
    case SCALES:
        return qs_parse_reference(parser, word, &line->scales);
    case EMULATES:
        line->recipe = qs_parse_choice(parser, "recipe", word, recipe_names, QS_LENGTH(recipes));
        return line->recipe >= 0;
    case BLOCK:
        return qs_parse_quantity(parser, word, &line->block);
    case EPSILON:
        return qs_parse_quantity(parser, word, &line->epsilon);
    default:
        if (line->global_label)
            return qs_parse_error(parser, "expected one global scale or amax at most");
        line->global_form = (enum qs_global_form)setting;
        line->global_label = word;
        return qs_parse_reference(parser, word, &line->global);
    }
}

bool qs_parse_quantizes(const struct qs_parser *parser, struct qs_clause *clause)
{
    char *const *word = parser->words.word + 1, *const *end = parser->conditions;
    struct qs_quantizes *line = &clause->quantizes;
    *line = (struct qs_quantizes){.scales = QS_NO_REFERENCE,
                                  .global = QS_NO_REFERENCE,
                                  .block.argument = QS_NO_REFERENCE,
                                  .epsilon.argument = QS_NO_REFERENCE,
                                  .recipe = -1};
    if (end - word < 3)
        return qs_parse_error(parser, "expected 'quantizes SOURCE RESULT SETTING...'");
    if (!qs_parse_reference(parser, *word++, &clause->target) ||
        !qs_parse_reference(parser, *word++, &line->result))
        return false;
    for (; word < end; word++) {
        if (strcasecmp(*word, "deep") == 0)
            line->only_deep = true;
        else if (!parse_setting(parser, *word, line))
            return false;
    }
    bool has_block = line->block.number || line->block.argument.name != QS_NO_ARGUMENT;
    if (is_static(line) && line->global_label && !has_block) {
        line->block.number = VALUES_PER_THREAD;
        return true;
    }
    if (line->scales.name == QS_NO_ARGUMENT ? line->recipe < 0 : line->recipe >= 0 || !has_block)
        return qs_parse_error(
            parser,
            "expected scales=SCALES and block=N, or emulates=RECIPE, or only a global scale");
    if (!has_block)
        line->block.number = recipes[line->recipe].block;
    return true;
}

static enum qs_role role_of_global(const struct qs_rule *rule, struct qs_reference global)
{
    QS_FOR_CLAUSES_ON (x, rule, global)
        if (x->action == QS_SCAN)
            return x->role;
    return QS_INPUT_SCALE;
}

/* A dynamic quantizer writes its global scale. */
static int operand_of_global(const struct qs_binding *binding, struct qs_reference global,
                             const struct qs_call *call)
{
    int index = qs_operand_of(binding->rule, call, global, false);
    return index == QS_NO_OPERAND ? qs_operand_of(binding->rule, call, global, true) : index;
}

static bool is_misshapen(const struct qs_binding *binding, struct qs_reference global,
                         const struct qs_call *call)
{
    int index =
        global.name == QS_NO_ARGUMENT ? QS_NO_OPERAND : operand_of_global(binding, global, call);
    return index != QS_NO_OPERAND &&
           qs_severity_of_mismatch(&call->operands[index].shape_mismatch) == QS_ERROR;
}

static enum qs_outcome bind_global(const struct qs_binding *binding,
                                   const struct qs_quantizes *line, const struct qs_call *call,
                                   struct qs_quantization *to)
{
    struct qs_value value = qs_binding_value(binding, line->global);
    to->global_count = 1;
    to->global_number = value.type == QS_VALUE_NUMBER ? value.number : 1;
    if (value.type == QS_VALUE_NONE)
        return QS_CHECKED;
    to->global_form = line->global_form;
    to->global_label =
        (struct qs_label){line->global_label, role_of_global(binding->rule, line->global), QS_FP32};
    if (value.type == QS_VALUE_NUMBER)
        return QS_CHECKED;

    /* The global scale's own operand line has already checked which device it is on. */
    int index = operand_of_global(binding, line->global, call);
    if (index == QS_NO_OPERAND)
        return QS_BAD_SIGNATURE;
    const struct qs_view *view = &call->operands[index].view;
    to->global = view->data;
    to->global_count = qs_view_elements(view);
    if (view->format != QS_FP32)
        return QS_BAD_DTYPE;
    struct qs_extent extent = qs_view_extent(view);
    bool is_dense = extent.begin == 0 && extent.end == to->global_count * (int64_t)sizeof(float);
    return view->data && is_dense ? QS_CHECKED : QS_BAD_LAYOUT;
}

static enum qs_outcome add_quantization(const struct qs_binding *binding,
                                        const struct qs_clause *clause, struct qs_call *call)
{
    const struct qs_quantizes *line = &clause->quantizes;
    struct qs_call_traits *traits = &call->traits;
    bool is_fake = line->recipe >= 0, has_scales = line->scales.name != QS_NO_ARGUMENT;
    struct qs_quantization found = {
        .source = qs_operand_of(binding->rule, call, clause->target, false),
        .result = qs_operand_of(binding->rule, call, line->result, true),
        .scales =
            has_scales ? qs_operand_of(binding->rule, call, line->scales, true) : QS_NO_OPERAND,
        .is_static = is_static(line),
        .epsilon = qs_binding_quantity(binding, line->epsilon)};
    if (found.source == QS_NO_OPERAND || found.result == QS_NO_OPERAND ||
        (has_scales && found.scales == QS_NO_OPERAND))
        return QS_CHECKED;
    for (int i = 0; i < traits->quantization_count; i++)
        if (traits->quantizations[i].result == found.result)
            return QS_CHECKED;
    if (traits->quantization_count == QS_MAX_QUANTIZATIONS)
        return QS_OVER_LIMIT;

    double block = qs_binding_quantity(binding, line->block);
    if (!(block >= 1 && block <= INT32_MAX) || call->operands[found.source].is_cache)
        return QS_BAD_SIGNATURE;
    found.block = (int64_t)block;
    found.code_format =
        is_fake ? recipes[line->recipe].codes : call->operands[found.result].view.format;
    found.scale_format = has_scales ? call->operands[found.scales].view.format
                         : is_fake  ? recipes[line->recipe].scales
                                    : QS_FP32;
    /* A misshapen global scale has been reported, and nothing can be decoded without it. */
    if (is_misshapen(binding, line->global, call))
        return QS_CHECKED;
    enum qs_outcome outcome = bind_global(binding, line, call, &found);
    /* Nothing says which axis several static scales run along. */
    if (found.is_static && found.global_count > 1)
        return QS_CHECKED;
    if (outcome == QS_CHECKED)
        traits->quantizations[traits->quantization_count++] = found;
    return outcome;
}

void qs_bind_quantizes(const struct qs_binding *binding, struct qs_call *call)
{
    enum qs_outcome outcome = QS_CHECKED;
    call->traits.quantization_count = 0;
    QS_FOR_CLAUSES (x, binding->rule, QS_COMPARE)
        if (outcome == QS_CHECKED &&
            (!x->quantizes.only_deep || qs_options.level >= QS_LEVEL_DEEP) &&
            qs_binding_holds(binding, x))
            outcome = add_quantization(binding, x, call);
    call->traits.quantizations_outcome = outcome;
}
