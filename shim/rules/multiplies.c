/* Parses and binds:
 *
 *     multiplies INPUT WEIGHT OUTPUT [SETTING...] [WORD[=ARGUMENT]...]
 */
#include "device/protocol/activations.h"
#include "shim/rules/binding.h"
#include "shim/rules/parser.h"

/* clang-format off */
enum term {
    INPUT, WEIGHT, OUTPUT, INPUT_SCALE, WEIGHT_SCALE, ALPHA, BIAS, ROUTING, /* operands */
    GATHER, SCATTER, SCALE_STARTS,                                          /* lists */
    TOP_K, TILE, SPLITS,                                                    /* whole numbers */
    SORTED_INPUT, SORTED_OUTPUT, GATED, PACKED, QUANTIZES_INPUT, NK, KN,    /* words */
    TRANSPOSED_SCALES, SPACED_SCALES,
    TERM_COUNT
};
static const char *const settings[TERM_COUNT - INPUT_SCALE] = {
    "input-scale", "weight-scale", "alpha", "bias", "routing",
    "gather", "scatter", "scale-starts",
    "top-k", "tile", "splits",
    "sorted-input", "sorted-output", "gated", "packed", "quantizes-input", "nk", "kn",
    "transposed-scales", "spaced-scales"};
/* clang-format on */
_Static_assert((int)TERM_COUNT == QS_MULTIPLIES_TERMS, "a clause has room for them");

bool qs_parse_multiplies(const struct qs_parser *parser, struct qs_clause *clause)
{
    char *const *word = parser->words.word + 1, *const *end = parser->conditions;
    struct qs_reference *terms = clause->multiplies.terms;
    if (end - word < INPUT_SCALE)
        return qs_parse_error(parser, "expected 'multiplies INPUT WEIGHT OUTPUT [SETTING...]'");
    for (int term = 0; term < TERM_COUNT; term++) {
        terms[term] = QS_NO_REFERENCE;
        if (term < INPUT_SCALE && !qs_parse_reference(parser, *word++, &terms[term]))
            return false;
    }
    for (; word < end; word++) {
        char *value = *word;
        int bare = INPUT_SCALE + qs_index_of(value, settings, QS_LENGTH(settings));
        if (bare >= SORTED_INPUT) {
            clause->multiplies.words |= 1U << bare;
            continue;
        }
        int setting = qs_parse_setting(parser, &value, settings, QS_LENGTH(settings));
        if (setting < 0 || !qs_parse_reference(parser, value, &terms[INPUT_SCALE + setting]))
            return false;
    }
    return true;
}

static bool bind_operands(const struct qs_binding *binding, const struct qs_reference *terms,
                          const struct qs_call *call, struct qs_multiplication *to)
{
    int *found[] = {&to->input,        &to->weight, &to->output, &to->input_scale,
                    &to->weight_scale, &to->alpha,  &to->bias,   &to->routing};
    for (int term = 0; term <= ROUTING; term++) {
        struct qs_value value = qs_binding_value(binding, terms[term]);
        *found[term] = qs_operand_of(binding->rule, call, terms[term], term == OUTPUT);
        /* Kernels are given the routing weights whether or not they apply them. */
        bool may_lack = term == ROUTING || (term >= INPUT_SCALE && value.type == QS_VALUE_NONE);
        if (term == ALPHA && value.type == QS_VALUE_NUMBER)
            to->alpha_number = value.number;
        else if (*found[term] == QS_NO_OPERAND && !may_lack)
            return false;
    }
    return true;
}

static bool bind_lists(const struct qs_binding *binding, const struct qs_reference *terms,
                       struct qs_call *call, struct qs_rows *rows)
{
    for (int term = GATHER; term <= SCALE_STARTS; term++) {
        if (qs_binding_value(binding, terms[term]).type == QS_VALUE_NONE)
            continue;
        bool has_place = rows->source == QS_ROWS_BELOW ||
                         (term == SCALE_STARTS && rows->source == QS_ROWS_RANGES);
        struct qs_indices *list = &rows->lists[QS_GATHER_LIST + term - GATHER];
        if (!has_place || qs_bind_list(binding, terms[term], call, list) != QS_CHECKED)
            return false;
    }
    return true;
}

static bool bind_numbers(const struct qs_binding *binding, const struct qs_reference *terms,
                         struct qs_multiplication *to)
{
    int *numbers[] = {&to->top_k, &to->tile, &to->splits};
    for (int term = TOP_K; term <= SPLITS; term++) {
        struct qs_value value = qs_binding_value(binding, terms[term]);
        if (value.type == QS_VALUE_NONE)
            continue;
        if (value.type != QS_VALUE_NUMBER || !(value.number >= 1 && value.number <= INT32_MAX))
            return false;
        *numbers[term - TOP_K] = (int)value.number;
    }
    return true;
}

/* A word holds if it stands alone, or if its argument is neither None nor 0. */
static void bind_words(const struct qs_binding *binding, const struct qs_clause *clause,
                       struct qs_multiplication *to)
{
    bool *flags[] = {&to->has_sorted_input, &to->has_sorted_output,     &to->is_gated,
                     &to->is_packed,        &to->quantizes_input,       &to->weight_is_nk,
                     &to->weight_is_kn,     &to->has_transposed_scales, &to->has_spaced_scales};
    for (int term = SORTED_INPUT; term < TERM_COUNT; term++) {
        struct qs_value value = qs_binding_value(binding, clause->multiplies.terms[term]);
        *flags[term - SORTED_INPUT] =
            clause->multiplies.words >> term & 1 ||
            (value.type == QS_VALUE_NUMBER ? value.number != 0 : value.type != QS_VALUE_NONE);
    }
}

void qs_bind_multiplies(const struct qs_binding *binding, const struct qs_clause *clause,
                        const struct qs_clause *rows, struct qs_call *call)
{
    const struct qs_reference *terms = clause->multiplies.terms;
    struct qs_multiplication found = {.is_known = true, .alpha_number = 1};
    if (!bind_operands(binding, terms, call, &found) || !bind_numbers(binding, terms, &found) ||
        (rows && qs_bind_rows(binding, rows, call, &found.rows) != QS_CHECKED) ||
        !bind_lists(binding, terms, call, &found.rows))
        return;
    bind_words(binding, clause, &found);
    call->traits.multiplication = found;
}
