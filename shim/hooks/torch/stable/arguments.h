/* A stack as the lists that rules bind: its arguments before the kernel, its results after. */
#pragma once

#include "shim/hooks/torch/ops.h"
#include "shim/hooks/torch/stable/values.h"

/* Whether a call that has no rule is worth counting. */
bool qs_torch_takes_tensor(const struct qs_torch_op *op);

enum qs_outcome qs_torch_arguments(const struct qs_torch_target *target, const uint64_t *stack,
                                   uint64_t count, struct qs_torch_values *values,
                                   struct qs_arguments *arguments);

/* The items of a list that is the only result count as the results. */
enum qs_outcome qs_torch_results(const struct qs_torch_op *op, const uint64_t *stack,
                                 uint64_t count, struct qs_torch_values *values,
                                 struct qs_arguments *results);
