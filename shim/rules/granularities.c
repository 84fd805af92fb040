/* Parses `shape=GRAIN|GRAIN...`. */
#include <ctype.h>

#include "shim/rules/parser.h"

static bool parse_block(const struct qs_parser *parser, char *word, struct qs_grain *grain)
{
    long rows, columns;
    const char *first = strsep(&word, "xX");
    if (!word)
        return qs_parse_error(parser, "expected a block as ROWSxCOLUMNS, such as 128x128");
    if (!qs_parse_integer(parser, first, 1, &rows) || !qs_parse_integer(parser, word, 1, &columns))
        return false;
    if (rows > UINT16_MAX)
        return qs_parse_error(parser, "a block takes at most %d rows", UINT16_MAX);
    *grain = (struct qs_grain){(uint32_t)columns, (uint16_t)rows, QS_PER_BLOCK};
    return true;
}

static bool parse_grain(const struct qs_parser *parser, char *word, struct qs_grain *grain)
{
    static const char *const names[] = {"tensor", "row", "expert", "shard", "ROWSxCOLUMNS"};
    if (isdigit((unsigned char)*word))
        return parse_block(parser, word, grain);
    int choice = qs_parse_choice(parser, "shape", word, names, QS_LENGTH(names));
    if (choice < 0)
        return false;
    grain->kind = (uint8_t)(QS_PER_TENSOR + choice);
    return grain->kind != QS_PER_BLOCK || parse_block(parser, word, grain);
}

bool qs_parse_grains(const struct qs_parser *parser, char *words, struct qs_clause *clause)
{
    memset(clause->grains, 0, sizeof clause->grains);
    for (int count = 0; words; count++) {
        if (count == QS_MAX_GRAINS)
            return qs_parse_error(parser, "shape= takes at most %d shapes", QS_MAX_GRAINS);
        if (!parse_grain(parser, strsep(&words, "|"), &clause->grains[count]))
            return false;
    }
    return true;
}

bool qs_grains_are_complete(const struct qs_parser *parser, const struct qs_clause *clause)
{
    if (!clause->grains[0].kind)
        return !clause->strided || qs_parse_error(parser, "strided needs shape=SHAPE");
    if (!qs_is_scale(clause->role) || clause->is_cache || clause->layout != QS_AS_PASSED)
        return qs_parse_error(parser, "shape= is for a scale with no layout, outside a cache");
    bool needs_data = clause->grains[0].kind != QS_PER_TENSOR || clause->grains[1].kind;
    if (needs_data && clause->of.name == QS_NO_ARGUMENT)
        return qs_parse_error(parser, "every shape but tensor needs of=DATA");
    return true;
}
