/* Parses and binds:
 *
 *     multiplies INPUT WEIGHT OUTPUT [input-scale=S] [weight-scale=S] [alpha=A] [bias=B]
 */
#include "shim/rules/binding.h"
#include "shim/rules/parser.h"

enum term { INPUT, WEIGHT, OUTPUT, INPUT_SCALE, WEIGHT_SCALE, ALPHA, BIAS, TERM_COUNT };
_Static_assert((int)TERM_COUNT == QS_MULTIPLIES_TERMS, "a clause has room for them");

bool qs_parse_multiplies(const struct qs_parser *parser, struct qs_clause *clause)
{
    char *const *word = parser->words.word + 1, *const *end = parser->conditions;
    static const char *const settings[] = {"input-scale", "weight-scale", "alpha", "bias"};
    if (end - word < INPUT_SCALE)
        return qs_parse_error(parser, "expected 'multiplies INPUT WEIGHT OUTPUT [SETTING...]'");
    for (int term = 0; term < TERM_COUNT; term++) {
        clause->multiplies[term] = QS_NO_REFERENCE;
        if (term < INPUT_SCALE && !qs_parse_reference(parser, *word++, &clause->multiplies[term]))
            return false;
    }
    for (; word < end; word++) {
        char *value = *word;
        int setting = qs_parse_setting(parser, &value, settings, QS_LENGTH(settings));
        if (setting < 0 ||
            !qs_parse_reference(parser, value, &clause->multiplies[INPUT_SCALE + setting]))
            return false;
    }
    return true;
}

void qs_bind_multiplies(const struct qs_binding *binding, const struct qs_clause *clause,
                        struct qs_call *call)
{
    int found[TERM_COUNT];
    double alpha = 1;
    for (int term = 0; term < TERM_COUNT; term++) {
        struct qs_value value = qs_binding_value(binding, clause->multiplies[term]);
        found[term] = qs_operand_of(binding->rule, call, clause->multiplies[term], term == OUTPUT);
        if (term == ALPHA && value.type == QS_VALUE_NUMBER)
            alpha = value.number;
        else if (found[term] == QS_NO_OPERAND &&
                 (term < INPUT_SCALE || value.type != QS_VALUE_NONE))
            return;
    }
    call->traits.multiplication = (struct qs_multiplication){.is_known = true,
                                                             .input = found[INPUT],
                                                             .weight = found[WEIGHT],
                                                             .output = found[OUTPUT],
                                                             .input_scale = found[INPUT_SCALE],
                                                             .weight_scale = found[WEIGHT_SCALE],
                                                             .alpha = found[ALPHA],
                                                             .bias = found[BIAS],
                                                             .alpha_number = alpha};
}
