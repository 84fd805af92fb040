/* Parses and computes: tensor POINTER [DTYPE] [EXTENT[:STRIDE]...] [if CONDITION...] */
#include "shim/rules/tensor_line.h"

#include <ctype.h>

#include "shim/rules/binding.h"
#include "shim/rules/parser.h"

static bool parse_product(const struct qs_parser *parser, char *text, struct qs_product *product)
{
    for (char sign = '*'; sign;) {
        if (product->count == QS_MAX_TERMS)
            return qs_parse_error(parser, "an extent or stride takes at most %d factors",
                                  QS_MAX_TERMS);
        struct qs_term *factor = &product->factors[product->count++];
        *factor = (struct qs_term){QS_NO_REFERENCE, 0, sign == '/'};
        char *end = text + strcspn(text, "*/");
        sign = *end;
        *end = '\0';
        if (!*text)
            return qs_parse_error(parser, "expected a name or number on each side of *, / and :, "
                                          "with no spaces");
        if (isdigit((unsigned char)*text)
                ? !qs_parse_integer(parser, text, factor->divides, &factor->number)
                : !qs_parse_reference(parser, text, &factor->argument))
            return false;
        text = end + 1;
    }
    return true;
}

static bool parse_axis(const struct qs_parser *parser, char *word, struct qs_tensor_line *line)
{
    if (line->rank == QS_MAX_RANK)
        return qs_parse_error(parser, "a tensor takes at most %d axes", QS_MAX_RANK);
    int axis = line->rank++;
    char *extent = strsep(&word, ":");
    return parse_product(parser, extent, &line->extent[axis]) &&
           (!word || parse_product(parser, word, &line->stride[axis]));
}

static bool parse_words(const struct qs_parser *parser, struct qs_tensor_line *line)
{
    char *const *word = parser->words.word + 1, *const *end = parser->conditions;
    struct qs_clause *clause = &line->clause;
    if (word < end && !qs_parse_reference(parser, *word, &clause->target))
        return false;
    if (word++ == end || clause->target.name < 0 || clause->target.item != QS_WHOLE_ARGUMENT)
        return qs_parse_error(parser, "expected 'tensor POINTER [DTYPE] EXTENT[:STRIDE]...'");
    line->dtype =
        word < end ? qs_index_of(*word, qs_dtype_names, QS_DTYPE_NAME_COUNT) : QS_NO_DTYPE;
    for (word += line->dtype != QS_NO_DTYPE; word < end; word++)
        if (!parse_axis(parser, *word, line))
            return false;
    return qs_parse_conditions(parser, clause);
}

bool qs_parse_tensor_line(struct qs_parser *parser)
{
    struct qs_rule *rule = parser->rule;
    if (rule->tensor_line_count == QS_MAX_TENSOR_LINES)
        return qs_parse_error(parser, "a rule takes at most %d tensor lines", QS_MAX_TENSOR_LINES);
    if (!rule->tensor_lines)
        rule->tensor_lines = calloc(QS_MAX_TENSOR_LINES, sizeof *rule->tensor_lines);
    if (!rule->tensor_lines)
        return qs_parse_error(parser, "out of memory");
    return parse_words(parser, &rule->tensor_lines[rule->tensor_line_count++]);
}

/* The numbers come from the host, so every product is checked for overflow. */
static const int64_t most = INT64_C(1) << 48;

static bool multiply(int64_t *value, int64_t by)
{
    return !__builtin_mul_overflow(*value, by, value) && *value <= most;
}

/* Division rounds up, as a count of blocks does. */
static bool evaluate(const struct qs_binding *binding, const struct qs_product *product,
                     int64_t *result)
{
    *result = 1;
    for (int i = 0; i < product->count; i++) {
        const struct qs_term *factor = &product->factors[i];
        int64_t number = factor->number;
        if (factor->argument.name != QS_NO_ARGUMENT) {
            struct qs_value value = qs_binding_value(binding, factor->argument);
            if (value.type != QS_VALUE_NUMBER ||
                !(value.number >= factor->divides && value.number <= (double)most))
                return false;
            number = (int64_t)value.number;
        }
        if (factor->divides)
            *result = (int64_t)qs_divide_up(*result, number);
        else if (!multiply(result, number))
            return false;
    }
    return true;
}

bool qs_geometry_measure(struct qs_geometry *geometry)
{
    int64_t elements = 1, span = 1;
    for (int axis = 0; axis < geometry->rank; axis++) {
        int64_t extent = geometry->shape[axis], stride = geometry->stride[axis], reach = stride;
        if (extent < 0 || stride < 0 || !multiply(&reach, extent) || !multiply(&elements, extent))
            return false;
        span += reach - stride;
    }
    geometry->span = elements ? span : 0;
    return true;
}

bool qs_geometry_of(const struct qs_binding *binding, const struct qs_tensor_line *line,
                    struct qs_geometry *geometry)
{
    geometry->rank = line->rank;
    int64_t dense = 1;
    for (int axis = line->rank - 1; axis >= 0; axis--) {
        int64_t *extent = &geometry->shape[axis], *stride = &geometry->stride[axis];
        *stride = dense;
        if (!evaluate(binding, &line->extent[axis], extent) ||
            (line->stride[axis].count && !evaluate(binding, &line->stride[axis], stride)))
            return false;
        dense = *stride;
        if (!multiply(&dense, *extent))
            return false;
    }
    return qs_geometry_measure(geometry);
}
