/* The line of a rule that says what a dense GEMM computes. */
#pragma once

#include "shim/rules/binding.h"
#include "shim/rules/parser.h"

/* `word` up to `end` are the line's words between the first and its `if`. */
bool qs_parse_multiplies(const struct qs_parser *parser, char *const *word, char *const *end,
                         struct qs_clause *clause);

/* The call's operands must be bound already. */
void qs_bind_multiplies(const struct qs_binding *binding, const struct qs_clause *clause,
                        struct qs_call *call);
