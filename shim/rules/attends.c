/* Parses and binds:
 *
 *     attends QUERY KEY VALUE [SETTING=VALUE...]
 *     attends otherwise
 */
#include <strings.h>

#include "core/plan/heads.h"
#include "core/plan/lower.h"
#include "shim/rules/binding.h"
#include "shim/rules/parser.h"
#include "shim/rules/views.h"

/* Tensors, then numbers. */
enum term {
    QUERY,
    KEY,
    VALUE,
    LATENT_QUERY,
    KEY_OFFSETS,
    SINKS,
    SCALE,
    SOFT_CAP,
    CAUSAL,
    WINDOW,
    WINDOW_LEFT,
    WINDOW_RIGHT,
    TERM_COUNT
};
_Static_assert((int)TERM_COUNT == QS_ATTENDS_TERMS, "a clause has room for them");

bool qs_parse_attends(const struct qs_parser *parser, struct qs_clause *clause)
{
    char *const *word = parser->words.word + 1, *const *end = parser->conditions;
    static const char *const settings[] = {"latent-query", "keys",        "sinks",
                                           "scale",        "soft-cap",    "causal",
                                           "window",       "window-left", "window-right"};
    struct qs_quantity *terms = clause->attends;
    for (int term = 0; term < TERM_COUNT; term++)
        terms[term] = (struct qs_quantity){QS_NO_REFERENCE, -1};
    if (end - word == 1 && strcasecmp(*word, "otherwise") == 0)
        return true;
    if (end - word < LATENT_QUERY)
        return qs_parse_error(
            parser, "expected 'attends QUERY KEY VALUE [SETTING...]' or 'attends otherwise'");
    for (int term = 0; term < LATENT_QUERY; term++)
        if (!qs_parse_reference(parser, *word++, &terms[term].argument))
            return false;
    for (; word < end; word++) {
        char *value = *word;
        int term = LATENT_QUERY + qs_parse_setting(parser, &value, settings, QS_LENGTH(settings));
        if (term < LATENT_QUERY ||
            !(term < SCALE ? qs_parse_reference(parser, value, &terms[term].argument)
                           : qs_parse_quantity(parser, value, &terms[term])))
            return false;
    }
    return true;
}

/* A tensor that no operand line scans, since it may hold anything in its padding, is read in its
 * own dtype. */
static bool find_operand(const struct qs_binding *binding, struct qs_reference reference,
                         const struct qs_call *call, struct qs_call_operand *operand)
{
    int index = qs_operand_of(binding->rule, call, reference, false);
    struct qs_value value = qs_binding_value(binding, reference);
    *operand = index == QS_NO_OPERAND ? (struct qs_call_operand){0} : call->operands[index];
    return (index != QS_NO_OPERAND ||
            (value.type == QS_VALUE_TENSOR && qs_is_with_operands(&value.tensor, call) &&
             qs_view_as_passed(&value.tensor, &(struct qs_clause){.format = QS_OWN_FORMAT}, NULL,
                               &operand->view) == QS_CHECKED)) &&
           qs_is_present(&operand->view) &&
           (operand->is_cache || !qs_is_overwritten(call, &operand->view));
}

static bool bind_sinks(const struct qs_view *view, struct qs_attention *op)
{
    if (!qs_view_is_dense(view))
        return false;
    op->sinks = view->data;
    op->sink_format = view->format;
    return qs_formats[view->format].bits >= 16 && qs_view_elements(view) == op->query.heads &&
           (uintptr_t)view->data % qs_element_bytes(view->format) == 0;
}

static bool bind_tensor(const struct qs_binding *binding, enum term term,
                        struct qs_reference reference, const struct qs_call *call,
                        struct qs_attention *op)
{
    struct qs_heads *heads[] = {&op->query, &op->key, &op->value, &op->latent_query};
    struct qs_value value = qs_binding_value(binding, reference);
    struct qs_call_operand operand;
    if (value.type != QS_VALUE_TENSOR)
        return term >= LATENT_QUERY && value.type == QS_VALUE_NONE;
    if (term == KEY_OFFSETS)
        return qs_is_with_operands(&value.tensor, call) &&
               qs_indices_of(&value.tensor, &op->key_offsets) == QS_CHECKED;
    return find_operand(binding, reference, call, &operand) &&
           (term == SINKS ? bind_sinks(&operand.view, op) : qs_lower_heads(&operand, heads[term]));
}

static int32_t as_window(double keys)
{
    return keys >= 0 && keys < INT32_MAX ? (int32_t)keys : QS_NO_WINDOW;
}

void qs_bind_attends(const struct qs_binding *binding, const struct qs_clause *clause,
                     struct qs_call *call)
{
    const struct qs_quantity *terms = clause->attends;
    struct qs_attention op = {.has_lines = true};
    double numbers[TERM_COUNT];
    for (int term = 0; term < TERM_COUNT; term++) {
        enum qs_value_type type = qs_binding_value(binding, terms[term].argument).type;
        numbers[term] = qs_binding_quantity(binding, terms[term]);
        if (term < SCALE ? !bind_tensor(binding, term, terms[term].argument, call, &op)
                         : type != QS_VALUE_NUMBER && type != QS_VALUE_NONE)
            return;
    }
    if (numbers[WINDOW] > 0)
        numbers[WINDOW_LEFT] = numbers[WINDOW_RIGHT] = numbers[WINDOW] - 1;
    op.window_left = as_window(numbers[WINDOW_LEFT]);
    op.window_right = numbers[CAUSAL] > 0 ? 0 : as_window(numbers[WINDOW_RIGHT]);
    op.softmax_scale = numbers[SCALE] > 0 ? (float)numbers[SCALE] : 0;
    op.soft_cap = numbers[SOFT_CAP] > 0 ? (float)numbers[SOFT_CAP] : 0;
    call->traits.attention = op;
}
