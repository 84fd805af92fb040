/* What PyTorch's own elementwise kernels write: its casts, fills and arithmetic. */
#pragma once

#include "core/schedule/ranges.h"
#include "shim/hooks/launch/arguments.h"

bool qs_is_aten_elementwise(const char *name);

/* For such a kernel. False if what the launch writes is not known. */
bool qs_aten_add_writes(const struct qs_launch *launch, struct qs_ranges *writes);
