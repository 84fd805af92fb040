/* The call of a kernel that was registered through PyTorch's stable ABI. */
#pragma once

#include "shim/hooks/torch/ops.h"

/* What the kernel throws passes through. */
void qs_torch_call(uint64_t *stack, uint64_t argument_count, uint64_t result_count,
                   const struct qs_torch_target *target);
