/* From an operand of attention to its tokens and heads. */
#pragma once

#include "core/call/call.h"

/* False unless its format and layout are ones that the recomputation reads. */
bool qs_lower_heads(const struct qs_call_operand *from, struct qs_heads *to);
