/* Parses: tensor POINTER [DTYPE] [EXTENT[:STRIDE]...] [if CONDITION...] */
#include "shim/rules/tensor_line.h"

#include <ctype.h>
#include <strings.h>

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
    char *const *word = parser->words.word + 1, *const *end = word + parser->words.count - 1;
    struct qs_clause *clause = &line->clause;
    if (word < end && !qs_parse_reference(parser, *word, &clause->target))
        return false;
    if (word++ == end || clause->target.name < 0 || clause->target.item != QS_WHOLE_ARGUMENT)
        return qs_parse_error(parser, "expected 'tensor POINTER [DTYPE] EXTENT[:STRIDE]...'");
    line->dtype =
        word < end ? qs_index_of(*word, qs_dtype_names, QS_DTYPE_NAME_COUNT) : QS_NO_DTYPE;
    for (word += line->dtype != QS_NO_DTYPE; word < end && strcasecmp(*word, "if") != 0; word++)
        if (!parse_axis(parser, *word, line))
            return false;
    return qs_parse_conditions(parser, word, clause);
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
