/* Replacements for wrapped functions. Those are passed no pointer of the shim's, so each needs a
 * function of its own. */
#pragma once

#include "shim/hooks/torch/call.h"

/* For each ABI. The last trampolines are kept for ops that have a rule. */
enum { QS_TORCH_TRAMPOLINES = 1024, QS_TORCH_TRAMPOLINES_FOR_ANY_OP = 768 };

/* If none is left, returns the real function, and counts the op once as over the limit. */
qs_torch_function *qs_torch_trampoline(enum qs_torch_abi abi, struct qs_torch_target target);
