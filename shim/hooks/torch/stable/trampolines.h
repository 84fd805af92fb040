/* Replacements for registered kernels. A boxed kernel is passed no user pointer, so each needs a
 * function of its own. */
#pragma once

#include "shim/hooks/torch/ops.h"

/* The last trampolines are kept for ops that have a rule. */
enum { QS_TORCH_TRAMPOLINES = 1024, QS_TORCH_TRAMPOLINES_FOR_ANY_OP = 768 };

/* If none is left, returns `real` and counts the op once as over the limit. */
qs_torch_kernel *qs_torch_trampoline(const struct qs_torch_op *op, qs_torch_kernel *real);

/* Where every trampoline leads. What the kernel throws passes through. */
void qs_torch_call(uint64_t *stack, uint64_t argument_count, uint64_t result_count,
                   const struct qs_torch_target *target);
