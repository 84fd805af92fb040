/* Matches module names against patterns. Literals are hashed, since a description may list
 * every module. */
#include "cli/checkpoint/describe/patterns.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <fnmatch.h>
#include <pcre2.h>
#include <string.h>

#include "cli/checkpoint/names.h"
#include "cli/util/lists.h"
#include "cli/util/terminal.h"

enum { MAX_STEPS = 100000 };

struct qs_pattern {
    char *wildcards;
    size_t plain_length; /* before the first wildcard */
    bool is_closed; /* wildcards that do not end in a star, and so miss what is below a match */
    pcre2_code *regex;
    pcre2_match_data *result;
    int value;
};

static bool compile(struct qs_pattern *pattern, const char *text)
{
    int error;
    PCRE2_SIZE where;
    QS_AUTO char *bounded = qs_sprintf("(*LIMIT_MATCH=%d)%s", MAX_STEPS, text);
    pattern->regex = pcre2_compile((PCRE2_SPTR)bounded, PCRE2_ZERO_TERMINATED, PCRE2_ANCHORED,
                                   &error, &where, NULL);
    if (pattern->regex)
        pattern->result = qs_need(pcre2_match_data_create(1, NULL));
    return pattern->regex;
}

const char *qs_add_pattern(struct qs_patterns *patterns, const char *text, enum qs_syntax syntax,
                           int value)
{
    struct qs_pattern pattern = {.plain_length = strcspn(text, "*?["), .value = value};
    if (syntax == QS_LITERAL || (syntax == QS_WILDCARDS && !text[pattern.plain_length])) {
        patterns->literals = patterns->literals ? patterns->literals : json_object();
        if (!json_object_get(patterns->literals, text))
            json_object_set_new(patterns->literals, text, json_integer(value));
        return NULL;
    }
    if (patterns->count == QS_MAX_PATTERNS)
        return "is past the limit of 10,000 patterns";
    pattern.is_closed = syntax == QS_WILDCARDS && text[strlen(text) - 1] != '*';
    if (syntax == QS_WILDCARDS)
        pattern.wildcards = qs_sprintf("%s", text);
    else if (!compile(&pattern, text))
        return "is not a valid regular expression";
    QS_APPEND(*patterns, pattern);
    return NULL;
}

void qs_free_patterns(struct qs_patterns *patterns)
{
    for (int i = 0; i < patterns->count; i++) {
        free(patterns->at[i].wildcards);
        pcre2_code_free(patterns->at[i].regex);
        pcre2_match_data_free(patterns->at[i].result);
    }
    free(patterns->at);
    json_decref(patterns->literals);
}

static bool matches(struct qs_patterns *patterns, const struct qs_pattern *pattern,
                    const char *name)
{
    if (pattern->wildcards)
        return strncmp(pattern->wildcards, name, pattern->plain_length) == 0 &&
               fnmatch(pattern->wildcards, name, FNM_NOESCAPE) == 0;
    if (patterns->gave_up)
        return false;
    int outcome = pcre2_match(pattern->regex, (PCRE2_SPTR)name, PCRE2_ZERO_TERMINATED, 0, 0,
                              pattern->result, NULL);
    patterns->gave_up = outcome < PCRE2_ERROR_NOMATCH;
    return outcome >= 0;
}

int qs_match(struct qs_patterns *patterns, const char *name)
{
    const json_t *value = json_object_get(patterns->literals, name);
    if (value)
        return (int)json_integer_value(value);
    for (int i = 0; i < patterns->count; i++)
        if (matches(patterns, &patterns->at[i], name))
            return patterns->at[i].value;
    return QS_NO_MATCH;
}

bool qs_match_part(struct qs_patterns *patterns, const char *name)
{
    for (size_t end = 1; name[end - 1]; end++) {
        if (name[end] && name[end] != '.')
            continue;
        struct qs_name parent = qs_name_prefix(name, end);
        if (json_object_get(patterns->literals, parent.text))
            return true;
        for (int i = 0; i < patterns->count; i++)
            if (patterns->at[i].is_closed && matches(patterns, &patterns->at[i], parent.text))
                return true;
        for (const char *dot = strchr(parent.text, '.'); dot; dot = strchr(dot + 1, '.'))
            if (json_object_get(patterns->literals, dot + 1))
                return true;
    }
    return false;
}
