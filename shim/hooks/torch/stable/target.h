/* A wrapped kernel, with its op and its rules. */
#pragma once

#include "shim/hooks/torch/ops.h"

struct qs_torch_target {
    qs_torch_kernel *real;
    const struct qs_torch_op *op;
    struct qs_entry_point entry_point;
};
