/* What the parts of the rule parser share: parse.c reads rules, clause.c their lines about
 * arguments, and terms.c the words of those. */
#pragma once

#include "base/words.h"
#include "shim/rules/rule.h"

#define QS_LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

extern const char *const qs_dtype_names[QS_DTYPE_NAME_COUNT];

struct qs_parser {
    const char *file;
    struct qs_words words;
    struct qs_rule *rule; /* the one being read; null if there is none, or it had an error */
    int rule_line, errors;
    bool skipping; /* the rest of a rule that had an error */
};

/* Records a gap for a rule that was rejected. `name` is the rule's, or else its file's. */
void qs_note_refused_rule(const char *name);

/* Says what is wrong with the current line, and returns false. */
__attribute__((format(printf, 2, 3))) bool qs_parse_error(const struct qs_parser *parser,
                                                          const char *format, ...);

/* The index of `word` among `choices`, in any letter case, or -1. */
int qs_index_of(const char *word, const char *const *choices, int count);

/* As qs_index_of, with an error that names `what` and lists the choices. */
int qs_parse_choice(const struct qs_parser *parser, const char *what, const char *word,
                    const char *const *choices, int count);

bool qs_parse_integer(const struct qs_parser *parser, const char *text, long least, long *value);

/* NAME or NAME[ITEM] */
bool qs_parse_reference(const struct qs_parser *parser, const char *text,
                        struct qs_reference *reference);

/* Reads the rest of the line from `word`, which is its `if` or its end. */
bool qs_parse_conditions(const struct qs_parser *parser, char *const *word,
                         struct qs_clause *clause);

/* Parse the value of shape=, and check that the rest of its line allows it. */
bool qs_parse_granularities(const struct qs_parser *parser, char *words, struct qs_clause *clause);
bool qs_granularities_are_complete(const struct qs_parser *parser, const struct qs_clause *clause);

/* Reads the rest of the current line. `clause` holds what its first word says. */
bool qs_parse_clause(struct qs_parser *parser, struct qs_clause clause);

/* Appends the rules in `text` to the list that ends at `*end`, and returns its new end. The rules
 * point into the text. A rule with an error gets one message and is left out whole. */
struct qs_rule **qs_parse_rules(const char *file, char *text, struct qs_rule **end);
