/* Sets of names, wildcards and regular expressions, each of which stands for a number. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

enum { QS_NO_MATCH = -1, QS_MAX_PATTERNS = 10000 };

enum qs_syntax {
    QS_LITERAL,
    QS_WILDCARDS, /* as in a shell; a star also crosses dots */
    QS_REGEX,     /* as Python's re.match */
};

struct qs_patterns {
    json_t *literals;
    struct qs_pattern *at; /* the wildcards and regular expressions */
    int count;
    bool gave_up; /* a regular expression took too many steps, and counts as no match from then */
};

/* Returns null, or why the pattern cannot be used. */
const char *qs_add_pattern(struct qs_patterns *patterns, const char *text, enum qs_syntax syntax,
                           int value);
void qs_free_patterns(struct qs_patterns *patterns);

int qs_match(struct qs_patterns *patterns, const char *name);

/* Whether a literal is a run of the name's components, or wildcards match a parent. */
bool qs_match_part(struct qs_patterns *patterns, const char *name);
