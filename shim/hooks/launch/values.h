/* A launch's parameters as plain values, with its pointers made into tensors. */
#pragma once

#include "shim/hooks/launch/arguments.h"

/* Every resulting tensor lies within the allocation that holds its pointer. */
enum qs_outcome qs_launch_values(const struct qs_kernel_form *form, const struct qs_launch *launch,
                                 struct qs_launch_values *values);
