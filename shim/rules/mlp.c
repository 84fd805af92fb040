/* Parses these lines, and finds the value of each setting for a call:
 *
 *     routes SETTING[=VALUE]...
 *     mlp SETTING[=VALUE]...
 *
 * A setting takes its value from the first line that holds and gives it anything but None. The word
 * `none` leaves it unset, whatever later lines say. */
#include "shim/rules/mlp.h"

#include <math.h>
#include <strings.h>

#include "base/number.h"
#include "shim/rules/parser.h"

static const char *const layouts[] = {"linear", "transposed", "128x4", "128x128", "row", NULL};
static const char *const orders[] = {"up-gate", "gate-up", "interleaved", NULL};
static const char *const methods[] = {
#define QS_ROUTING_METHOD(name, ...) name,
#include "shim/rules/routing_methods.def"
    NULL};
static const char *const activations[] = {
#define QS_MOE_ACTIVATION(id, name, gated) name,
#include "device/protocol/moe_activations.def"
    NULL};
static const char *const formats[] = {
#define QS_FORMAT(id, name, ...) name,
#include "device/format/formats.def"
    NULL};

static const char *const names[] = {
#define QS_MLP_SETTING(id, name, words) name,
#include "shim/rules/mlp_settings.def"
};
static const char *const *const words_of[] = {
#define QS_MLP_SETTING(id, name, words) words,
#include "shim/rules/mlp_settings.def"
};

static bool parse_value(const struct qs_parser *parser, const char *text,
                        struct qs_setting *setting)
{
    const char *const *words = words_of[setting->key];
    int count = 0;
    while (words && words[count])
        count++;
    if (strcasecmp(text, "none") == 0) {
        setting->number = NAN;
        return true;
    }
    if (words && qs_index_of(text, parser->rule->names, parser->rule->name_count) < 0) {
        setting->number = (float)qs_parse_choice(parser, names[setting->key], text, words, count);
        return setting->number >= 0;
    }
    char *end;
    setting->number = (float)qs_read_real(text, &end);
    return (end != text && !*end && isfinite(setting->number)) ||
           qs_parse_reference(parser, text, &setting->argument);
}

bool qs_parse_mlp(const struct qs_parser *parser, struct qs_clause *clause)
{
    char *const *word = parser->words.word + 1, *const *end = parser->conditions;
    bool routes = strcasecmp(word[-1], "routes") == 0;
    int first = routes ? 0 : QS_MLP_INPUT, last = routes ? QS_MLP_INPUT : QS_MLP_SETTING_COUNT;
    if (word == end || end - word > QS_MAX_SETTINGS)
        return qs_parse_error(parser, "'%s' takes 1 to %d settings", word[-1], QS_MAX_SETTINGS);
    for (; word < end; word++) {
        char *value = *word;
        int key =
            qs_parse_choice(parser, "setting", strsep(&value, "="), names + first, last - first);
        if (key < 0)
            return false;
        key += first;
        if (!value && key != QS_MLP_FOLDED && key != QS_MLP_STATIC && key != QS_MLP_ON_INPUT)
            return qs_parse_error(parser, "expected a value after '%s='", names[key]);
        struct qs_setting *setting = &clause->settings[clause->setting_count++];
        *setting = (struct qs_setting){key, QS_NO_REFERENCE, 1};
        if (value && !parse_value(parser, value, setting))
            return false;
    }
    return true;
}

bool qs_gather_mlp_settings(const struct qs_binding *binding, struct qs_mlp_settings *settings)
{
    if (!binding->rule->first_with_action[QS_DESCRIBE_MLP])
        return false;
    for (int key = 0; key < QS_MLP_SETTING_COUNT; key++) {
        settings->values[key] = (struct qs_value){.type = QS_VALUE_NONE};
        settings->references[key] = QS_NO_REFERENCE;
    }
    bool is_set[QS_MLP_SETTING_COUNT] = {false};
    QS_FOR_CLAUSES (x, binding->rule, QS_DESCRIBE_MLP) {
        int count = qs_binding_holds(binding, x) ? x->setting_count : 0;
        for (const struct qs_setting *given = x->settings; given < x->settings + count; given++) {
            if (is_set[given->key])
                continue;
            struct qs_value *value = &settings->values[given->key];
            bool is_literal = given->argument.name == QS_NO_ARGUMENT;
            if (!is_literal)
                *value = qs_binding_value(binding, given->argument);
            else if (!isnan(given->number))
                *value = qs_number(given->number);
            settings->references[given->key] = given->argument;
            is_set[given->key] = is_literal || value->type != QS_VALUE_NONE;
        }
    }
    return true;
}

int qs_whole_setting(const struct qs_mlp_settings *settings, enum qs_mlp_setting which, int most,
                     int absent)
{
    const struct qs_value *value = &settings->values[which];
    if (value->type == QS_VALUE_NONE)
        return absent;
    bool fits = value->type == QS_VALUE_NUMBER && value->number >= 0 && value->number <= most;
    return fits && value->number == (int)value->number ? (int)value->number : -1;
}

int64_t qs_dense_elements(const struct qs_value *value, const struct qs_call *call)
{
    const struct qs_tensor *tensor = &value->tensor;
    if (value->type != QS_VALUE_TENSOR || !tensor->data || tensor->dtype == QS_NO_DTYPE ||
        (uintptr_t)tensor->data % tensor->element_bytes || !qs_is_with_operands(tensor, call))
        return 0;
    int64_t elements = 1;
    for (int axis = tensor->rank - 1; axis >= 0; axis--) {
        if (tensor->stride && tensor->shape[axis] > 1 && tensor->stride[axis] != elements)
            return 0;
        elements *= tensor->shape[axis];
    }
    return elements;
}
