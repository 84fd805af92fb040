/* Parses the lines of a rule that speak of arguments. Each may end in `if CONDITION...`:
 *
 *     ROLE TARGET [FORMAT] [SETTING...]
 *     ignore TARGET
 *     tactic TARGET
 *     rows|reads|product-rows SOURCE LIST... [SETTING]
 *     quantizes SOURCE RESULT SETTING...
 *     multiplies INPUT WEIGHT OUTPUT [SETTING...]
 *     applies SIDE TERM... [WORD...]
 *     attends QUERY KEY VALUE [SETTING...]
 *     mlp|routes SETTING...
 *     skip
 */
#include <ctype.h>
#include <strings.h>

#include "shim/rules/parser.h"

#define QS_FORMAT(id, name, ...) name,

static bool parse_format(const struct qs_parser *parser, const char *word, struct qs_clause *clause)
{
    static const char *const formats[] = {
#include "device/format/formats.def"
        "by-block", "float"};
    static const char own[] = "float|";
    clause->or_own_format = strncasecmp(word, own, strlen(own)) == 0;
    word += clause->or_own_format ? strlen(own) : 0;
    clause->format = qs_parse_choice(parser, "format", word, formats, QS_LENGTH(formats));
    return clause->format >= 0;
}

static bool parse_block(const struct qs_parser *parser, char *word,
                        struct qs_granularity *granularity)
{
    long rows, columns;
    const char *first = strsep(&word, "xX");
    if (!word)
        return qs_parse_error(parser, "expected a block as ROWSxCOLUMNS, such as 128x128");
    if (!qs_parse_integer(parser, first, 1, &rows) || !qs_parse_integer(parser, word, 1, &columns))
        return false;
    if (rows > UINT16_MAX)
        return qs_parse_error(parser, "a block takes at most %d rows", UINT16_MAX);
    *granularity = (struct qs_granularity){(uint32_t)columns, (uint16_t)rows, QS_PER_BLOCK};
    return true;
}

static bool parse_granularity(const struct qs_parser *parser, char *word,
                              struct qs_granularity *granularity)
{
    static const char *const names[] = {"tensor", "row", "expert", "shard", "ROWSxCOLUMNS"};
    if (isdigit((unsigned char)*word))
        return parse_block(parser, word, granularity);
    int choice = qs_parse_choice(parser, "shape", word, names, QS_LENGTH(names));
    if (choice < 0)
        return false;
    granularity->kind = (uint8_t)(QS_PER_TENSOR + choice);
    return granularity->kind != QS_PER_BLOCK || parse_block(parser, word, granularity);
}

/* The value of shape=, which lists the granularities that the kernel accepts. */
static bool parse_granularities(const struct qs_parser *parser, char *words,
                                struct qs_clause *clause)
{
    memset(clause->granularities, 0, sizeof clause->granularities);
    for (int count = 0; words; count++) {
        if (count == QS_MAX_GRANULARITIES)
            return qs_parse_error(parser, "shape= takes at most %d shapes", QS_MAX_GRANULARITIES);
        if (!parse_granularity(parser, strsep(&words, "|"), &clause->granularities[count]))
            return false;
    }
    return true;
}

static bool parse_setting(const struct qs_parser *parser, char *word, struct qs_clause *clause)
{
    enum {
        OF,
        LAYOUT,
        BLOCK,
        TOKENS,
        SHAPE,
        GROUPS,
        DTYPE_OF,
        BATCHED,
        STATIC,
        STRIDED,
        UNSCANNED,
        ASSERTED,
        POWER_OF_TWO
    };
    static const char *const settings[] = {
        "of",      "layout", "block",   "tokens",    "shape",    "groups",      "dtype-of",
        "batched", "static", "strided", "unscanned", "asserted", "power-of-two"};
    const char *key = strsep(&word, "=");
    int setting = qs_parse_choice(parser, "setting", key, settings, QS_LENGTH(settings));
    if (setting < 0)
        return false;
    if (setting == POWER_OF_TWO) {
        clause->power_of_two_from = 0;
        return !word || qs_parse_integer(parser, word, 1, &clause->power_of_two_from);
    }
    if (setting == BATCHED && word)
        return (clause->batched = true) && qs_parse_reference(parser, word, &clause->matrices);
    if ((setting >= BATCHED) == (word != NULL))
        return qs_parse_error(
            parser,
            "expected of=DATA, layout=LAYOUT, block=N, tokens=AXIS, "
            "shape=SHAPE, groups=INDICES, dtype-of=TENSOR, batched, asserted, static or strided");
    if (setting == OF)
        return qs_parse_reference(parser, word, &clause->of);
    if (setting == GROUPS || setting == DTYPE_OF)
        return qs_parse_reference(parser, word,
                                  setting == GROUPS ? &clause->groups : &clause->dtype_of);
    if (setting == ASSERTED)
        return clause->is_asserted = true;
    if (setting == BLOCK)
        return qs_parse_integer(parser, word, 1, &clause->block);
    if (setting == TOKENS)
        return qs_parse_integer(parser, word, 0, &clause->token_axis);
    if (setting == SHAPE)
        return parse_granularities(parser, word, clause);
    if (setting == STRIDED)
        return clause->strided = true;
    if (setting == UNSCANNED)
        return clause->is_unscanned = true;
    if (setting >= BATCHED)
        return *(setting == BATCHED ? &clause->batched : &clause->is_static) = true;
    int layout = qs_parse_choice(parser, "layout", word, qs_layout_names, QS_LAYOUT_COUNT);
    clause->layout = (enum qs_scale_layout)layout;
    return layout >= 0;
}

static bool parse_operand(const struct qs_parser *parser, struct qs_clause *clause)
{
    char *const *first = parser->words.word + 1;
    if (first == parser->conditions)
        return qs_parse_error(parser, "expected an argument's name after '%s'", first[-1]);
    clause->label = *first;
    if (!qs_parse_reference(parser, *first++, &clause->target))
        return false;
    for (char *const *word = first; word < parser->conditions; word++) {
        if (clause->action != QS_SCAN)
            return qs_parse_error(parser, "expected 'if', not '%.60s'", *word);
        bool is_format = word == first && !strchr(*word, '=') && strcasecmp(*word, "static") != 0 &&
                         strcasecmp(*word, "strided") != 0 && strcasecmp(*word, "unscanned") != 0 &&
                         strcasecmp(*word, "power-of-two") != 0;
        if (!(is_format ? parse_format(parser, *word, clause)
                        : parse_setting(parser, *word, clause)))
            return false;
    }
    return true;
}

static const struct {
    const char *line, *name, *lists;
} sources[QS_ROW_SOURCE_COUNT] = {
#define QS_ROW_SOURCE(id, line, name, lists) [QS_ROWS_##id] = {line, name, lists},
#include "device/protocol/row_sources.def"
#undef QS_ROW_SOURCE
};

static bool parse_source(const struct qs_parser *parser, const char *word, struct qs_clause *clause)
{
    const char *names[QS_ROW_SOURCE_COUNT];
    enum qs_row_source ids[QS_ROW_SOURCE_COUNT];
    const char *line = clause->action == QS_GROUP_ROWS ? "rows" : parser->words.word[0];
    int count = 0;
    for (int id = QS_ROWS_OF_BATCH + 1; id < QS_ROW_SOURCE_COUNT; id++) {
        if (strcasecmp(sources[id].line, line) == 0) {
            ids[count] = (enum qs_row_source)id;
            names[count++] = sources[id].name;
        }
    }
    int choice = qs_parse_choice(parser, "source of rows", word, names, count);
    clause->source = choice < 0 ? QS_ROWS_OF_BATCH : ids[choice];
    return choice >= 0;
}

static bool parse_rows(const struct qs_parser *parser, struct qs_clause *clause)
{
    char *const *word = parser->words.word + 1, *const *end = parser->conditions;
    if (!parse_source(parser, word < end ? *word++ : "", clause))
        return false;
    const char *lists = sources[clause->source].lists;
    int count = 0;
    for (const char *at = lists; *at; at++)
        count += at == lists || *at == ' ';
    bool reads = qs_reads_cache(&(struct qs_rows){.source = clause->source});
    bool has_slots = clause->source == QS_ROWS_SLOTS, has_ranges = clause->source == QS_ROWS_RANGES;
    const char *setting = reads        ? "queries="
                          : has_slots  ? "padding="
                          : has_ranges ? "column="
                                       : NULL;

    clause->is_sampled = reads && end - word > count && strcasecmp(end[-1], "sampled") == 0;
    end -= clause->is_sampled;
    if (setting && end > word && strncasecmp(end[-1], setting, strlen(setting)) == 0) {
        const char *value = *--end + strlen(setting);
        long *number = has_slots ? &clause->padding_slot : &clause->size_column;
        if (!(reads ? qs_parse_reference(parser, value, &clause->lists[QS_QUERY_OFFSETS])
                    : qs_parse_integer(parser, value, 0, number)))
            return false;
    }
    if (end - word != count)
        return qs_parse_error(parser, "expected '%s %s%s%s'%s%s", sources[clause->source].line,
                              sources[clause->source].name, count ? " " : "", lists,
                              setting ? ", then at most " : "", setting ? setting : "");
    for (int i = 0; i < count; i++)
        if (!qs_parse_reference(parser, word[i], &clause->lists[i]))
            return false;
    return true;
}

static bool is_complete(const struct qs_parser *parser, const struct qs_clause *clause)
{
    bool has_data = clause->of.name != QS_NO_ARGUMENT;
    if (clause->layout != QS_AS_PASSED && (!has_data || !clause->block))
        return qs_parse_error(parser, "a layout needs of=DATA and block=N");
    if (clause->layout == QS_AS_PASSED && (clause->block || (clause->batched && !has_data)))
        return qs_parse_error(parser, "block=N needs a layout, and batched needs of=DATA");
    if (clause->is_asserted && clause->power_of_two_from < 0)
        return qs_parse_error(parser, "asserted needs power-of-two");
    if (clause->role != QS_WEIGHT_SCALE &&
        (clause->groups.name != QS_NO_ARGUMENT || clause->dtype_of.name != QS_NO_ARGUMENT))
        return qs_parse_error(parser, "groups= and dtype-of= are for a weight_scale");
    if (clause->format == QS_BY_BLOCK && !has_data)
        return qs_parse_error(parser, "by-block needs of=DATA");
    if (clause->action == QS_SKIP_CALL && !clause->condition_count)
        return qs_parse_error(parser, "expected 'skip if CONDITION'");
    if (clause->power_of_two_from >= UINT8_MAX)
        return qs_parse_error(parser, "power-of-two= takes a generation of GPU, such as 10");
    if (clause->is_cache && clause->is_unscanned)
        return qs_parse_error(parser, "a cache cannot be unscanned");
    if (clause->is_cache && clause->layout != QS_AS_PASSED)
        return qs_parse_error(parser, "a cache takes no layout");
    if (clause->target.name == QS_RESULTS && clause->action != QS_IGNORE &&
        (clause->is_cache || (clause->role != QS_OUTPUT && clause->role != QS_OUTPUT_SCALE)))
        return qs_parse_error(parser, "a result can only be an output or an output_scale");
    if (!clause->granularities[0].kind)
        return !clause->strided || qs_parse_error(parser, "strided needs shape=SHAPE");
    if (!qs_is_scale(clause->role) || clause->is_cache || clause->layout != QS_AS_PASSED)
        return qs_parse_error(parser, "shape= is for a scale with no layout, outside a cache");
    bool needs_data =
        clause->granularities[0].kind != QS_PER_TENSOR || clause->granularities[1].kind;
    if (needs_data && clause->of.name == QS_NO_ARGUMENT)
        return qs_parse_error(parser, "every shape but tensor needs of=DATA");
    return true;
}

static bool parse_words(const struct qs_parser *parser, struct qs_clause *clause)
{
    switch (clause->action) {
    case QS_SKIP_CALL:
        return parser->conditions == parser->words.word + 1 ||
               qs_parse_error(parser, "expected 'if', not '%.60s'", parser->words.word[1]);
    case QS_COMPARE:
        return qs_parse_quantizes(parser, clause);
    case QS_MULTIPLY:
        return qs_parse_multiplies(parser, clause);
    case QS_APPLY_SCALE:
        return qs_parse_applies(parser, clause);
    case QS_ATTEND:
        return qs_parse_attends(parser, clause);
    case QS_DESCRIBE_MLP:
        return qs_parse_mlp(parser, clause);
    case QS_CLASSIFY_ROWS:
    case QS_GROUP_ROWS:
        return parse_rows(parser, clause);
    default:
        return parse_operand(parser, clause);
    }
}

bool qs_parse_clause(struct qs_parser *parser, struct qs_clause clause)
{
    struct qs_rule *rule = parser->rule;
    clause.target = clause.of = clause.matrices = clause.groups = clause.dtype_of = QS_NO_REFERENCE;
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++)
        clause.lists[i] = QS_NO_REFERENCE;
    clause.format = QS_OWN_FORMAT;
    clause.token_axis = clause.padding_slot = clause.power_of_two_from = -1;
    if (rule->clause_count == QS_MAX_CLAUSES)
        return qs_parse_error(parser, "a rule takes at most %d operand lines", QS_MAX_CLAUSES);
    if (!parse_words(parser, &clause) || !qs_parse_conditions(parser, &clause) ||
        !is_complete(parser, &clause))
        return false;
    struct qs_clause *clauses = reallocarray(rule->clauses, rule->clause_count + 1, sizeof clause);
    if (!clauses)
        return qs_parse_error(parser, "out of memory");
    rule->clauses = clauses;
    clauses[rule->clause_count++] = clause;
    return true;
}
