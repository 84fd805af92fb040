/* Parses the lines of a rule that speak of arguments:
 *
 *     ROLE TARGET [FORMAT] [of=DATA] [layout=L] [block=N] [batched] [if CONDITION...]
 *     ignore TARGET [if CONDITION...]
 *     skip if CONDITION...
 */
#include <strings.h>

#include "rules/parser.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof *(array)))
#define QS_FORMAT(id, name, bits, special, payload) name,

static bool parse_integer(const struct qs_parser *parser, const char *text, long least, long *value)
{
    enum { MOST = 1 << 30 };
    char *end;
    *value = strtol(text, &end, 10);
    if (end == text || *end || *value < least || *value > MOST)
        return qs_parse_error(parser, "'%.60s' is not a whole number from %ld to %d", text, least,
                              MOST);
    return true;
}

/* NAME or NAME[ITEM] */
static bool parse_reference(const struct qs_parser *parser, const char *text,
                            struct qs_reference *reference)
{
    char copy[QS_MAX_OP_NAME];
    size_t length = strlen(text);
    if (length >= sizeof copy)
        return qs_parse_error(parser, "a name takes at most %d bytes", QS_MAX_OP_NAME - 1);
    memcpy(copy, text, length + 1);

    long item = QS_WHOLE_ARGUMENT;
    char *bracket = strchr(copy, '[');
    if (bracket && copy[length - 1] == ']') {
        *bracket = copy[length - 1] = '\0';
        if (!parse_integer(parser, bracket + 1, 0, &item))
            return false;
    }
    const struct qs_rule *rule = parser->rule;
    if (!rule->signature_count)
        return qs_parse_error(parser, "an args line must come before '%.60s' is used", copy);
    reference->name = qs_parse_choice(parser, "argument", copy, rule->names, rule->name_count);
    reference->item = (int)item;
    return reference->name >= 0;
}

/* REFERENCE[.PROPERTY]=VALUE, or the same with != */
static bool parse_condition(const struct qs_parser *parser, char *word,
                            struct qs_condition *condition)
{
    static const char *const properties[] = {"value", "dtype", "rank", "count"};
    static const char *const truths[] = {"false", "true"};
    static const char *const dtypes[QS_DTYPE_NAME_COUNT] = {
#include "formats.def"
        "int8", "int16", "int32", "int64"};

    char *value = strchr(word, '=');
    if (!value || value == word)
        return qs_parse_error(parser, "'%.60s' is no condition. Allowed: NAME=VALUE, NAME!=VALUE",
                              word);
    condition->negated = value[-1] == '!';
    value[-condition->negated] = '\0';
    value += strspn(value + 1, "=") + 1;

    const char *subject = strsep(&word, ".");
    int property =
        word ? qs_parse_choice(parser, "property", word, properties, COUNT(properties)) : 0;
    if (property < 0 || !parse_reference(parser, subject, &condition->subject))
        return false;
    condition->property = (enum qs_property)property;
    if (property == QS_DTYPE_OF) {
        /* Signed and unsigned integers are the same carrier. */
        value += strncasecmp(value, "uint", 4) == 0;
        condition->value = qs_parse_choice(parser, "dtype", value, dtypes, COUNT(dtypes));
        return condition->value >= 0;
    }
    condition->value = qs_index_of(value, truths, COUNT(truths));
    return condition->value >= 0 || parse_integer(parser, value, -(1 << 30), &condition->value);
}

static bool parse_format(const struct qs_parser *parser, const char *word, struct qs_clause *clause)
{
    static const char *const formats[] = {
#include "formats.def"
        "by-block", "float"};
    static const char own[] = "float|";
    clause->or_own_format = strncasecmp(word, own, strlen(own)) == 0;
    word += clause->or_own_format ? strlen(own) : 0;
    clause->format = qs_parse_choice(parser, "format", word, formats, COUNT(formats));
    return clause->format >= 0;
}

static bool parse_setting(const struct qs_parser *parser, char *word, struct qs_clause *clause)
{
    enum { OF, LAYOUT, BLOCK, BATCHED };
    static const char *const settings[] = {"of", "layout", "block", "batched"};
    static const char *const layouts[] = {"as-passed", "linear", "transposed", "128x4", "8x4"};
    const char *key = strsep(&word, "=");
    int setting = qs_parse_choice(parser, "setting", key, settings, COUNT(settings));
    if (setting < 0)
        return false;
    if ((setting == BATCHED) == (word != NULL))
        return qs_parse_error(parser, "expected of=DATA, layout=LAYOUT, block=N or batched");
    if (setting == OF)
        return parse_reference(parser, word, &clause->of);
    if (setting == BLOCK)
        return parse_integer(parser, word, 1, &clause->block);
    if (setting == BATCHED)
        return clause->batched = true;
    int layout = qs_parse_choice(parser, "layout", word, layouts, COUNT(layouts));
    clause->layout = (enum qs_scale_layout)layout;
    return layout >= 0;
}

static bool is_complete(const struct qs_parser *parser, const struct qs_clause *clause)
{
    bool has_data = clause->of.name != QS_NO_ARGUMENT;
    if (clause->layout != QS_AS_PASSED && (!has_data || !clause->block))
        return qs_parse_error(parser, "a layout needs of=DATA and block=N");
    if (clause->layout == QS_AS_PASSED && (clause->block || clause->batched))
        return qs_parse_error(parser, "block=N and batched need a layout");
    if (clause->format == QS_BY_BLOCK && !has_data)
        return qs_parse_error(parser, "by-block needs of=DATA");
    if (clause->action == QS_SKIP_CALL && !clause->condition_count)
        return qs_parse_error(parser, "expected 'skip if CONDITION'");
    return true;
}

static bool parse_words(const struct qs_parser *parser, struct qs_clause *clause)
{
    char *const *word = parser->words.word + 1;
    char *const *end = parser->words.word + parser->words.count;
    if (clause->action != QS_SKIP_CALL) {
        if (word == end)
            return qs_parse_error(parser, "expected an argument's name after '%s'", word[-1]);
        clause->label = *word;
        if (!parse_reference(parser, *word++, &clause->target))
            return false;
    }
    for (char *const *first = word; word < end && strcasecmp(*word, "if") != 0; word++) {
        if (clause->action != QS_SCAN)
            return qs_parse_error(parser, "expected 'if', not '%.60s'", *word);
        bool is_format = word == first && !strchr(*word, '=');
        if (!(is_format ? parse_format(parser, *word, clause)
                        : parse_setting(parser, *word, clause)))
            return false;
    }
    if (word < end && (end - word < 2 || end - word > QS_MAX_CONDITIONS + 1))
        return qs_parse_error(parser, "'if' takes 1 to %d conditions", QS_MAX_CONDITIONS);
    while (end - word > 1)
        if (!parse_condition(parser, *++word, &clause->conditions[clause->condition_count++]))
            return false;
    return is_complete(parser, clause);
}

bool qs_parse_clause(struct qs_parser *parser, enum qs_action action, enum qs_role role)
{
    struct qs_rule *rule = parser->rule;
    struct qs_clause clause = {.action = action,
                               .target = {QS_NO_ARGUMENT, QS_WHOLE_ARGUMENT},
                               .role = role,
                               .format = QS_OWN_FORMAT,
                               .of = {QS_NO_ARGUMENT, QS_WHOLE_ARGUMENT}};
    if (rule->clause_count == QS_MAX_CLAUSES)
        return qs_parse_error(parser, "a rule takes at most %d operand lines", QS_MAX_CLAUSES);
    if (!parse_words(parser, &clause))
        return false;
    struct qs_clause *clauses = reallocarray(rule->clauses, rule->clause_count + 1, sizeof clause);
    if (!clauses)
        return qs_parse_error(parser, "out of memory");
    rule->clauses = clauses;
    clauses[rule->clause_count++] = clause;
    return true;
}
