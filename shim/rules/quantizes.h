/* The line of a rule that relates a block quantizer's source to its result. */
#pragma once

#include "shim/rules/binding.h"
#include "shim/rules/parser.h"

/* `word` up to `end` are the line's words between the first and its `if`. */
bool qs_parse_quantizes(const struct qs_parser *parser, char *const *word, char *const *end,
                        struct qs_clause *clause);

/* The call's operands must be bound already. A failure goes into its `quantizations_outcome`. */
void qs_bind_quantizes(const struct qs_binding *binding, struct qs_call *call);
