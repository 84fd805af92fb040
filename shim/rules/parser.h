/* What the two halves of the rule parser share: parse.c reads rules, clause.c their operands. */
#pragma once

#include "rules/rule.h"
#include "rules/words.h"

struct qs_parser {
    const char *file;
    struct qs_words words;
    struct qs_rule *rule; /* the one being read; null if there is none, or it had an error */
    int rule_line;
    bool skipping; /* the rest of a rule that had an error */
};

/* Says what is wrong with the current line, and returns false. */
__attribute__((format(printf, 2, 3))) bool qs_parse_error(const struct qs_parser *parser,
                                                          const char *format, ...);

/* The index of `word` among `choices`, in any letter case, or -1. */
int qs_index_of(const char *word, const char *const *choices, int count);

/* As qs_index_of, with an error that names `what` and lists the choices. */
int qs_parse_choice(const struct qs_parser *parser, const char *what, const char *word,
                    const char *const *choices, int count);

/* Reads the current line, whose first word has given `action` and `role`. */
bool qs_parse_clause(struct qs_parser *parser, enum qs_action action, enum qs_role role);

/* Appends the rules in `text` to the list that ends at `*end`, and returns its new end. The rules
 * point into the text. A rule with an error gets one message and is left out whole. */
struct qs_rule **qs_parse_rules(const char *file, char *text, struct qs_rule **end);
