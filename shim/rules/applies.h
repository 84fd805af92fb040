/* The `applies` lines of a rule, which say what scales a KV write, attention or a quantizer of
 * queries works with. */
#pragma once

#include "shim/rules/binding.h"
#include "shim/rules/parser.h"

/* `applies k|v|q TERM... [WORD...]`, from its second word up to `end`. */
bool qs_parse_applies(const struct qs_parser *parser, char *const *word, char *const *end,
                      struct qs_clause *clause);

/* The call's operands must be bound already. A factor that cannot be read stays unknown. */
void qs_bind_applies(const struct qs_binding *binding, struct qs_call *call);
