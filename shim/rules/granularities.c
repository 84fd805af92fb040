/* Parses a scale's `shape=` setting, which lists the granularities that the kernel accepts. */
#include <ctype.h>

#include "shim/rules/parser.h"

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

bool qs_parse_granularities(const struct qs_parser *parser, char *words, struct qs_clause *clause)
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

bool qs_granularities_are_complete(const struct qs_parser *parser, const struct qs_clause *clause)
{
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
