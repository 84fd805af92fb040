/* A launch's parameters as plain values, with its pointers made into tensors. */
#pragma once

#include "shim/hooks/launch/kernel_form.h"
#include "shim/hooks/launch/launch.h"

struct qs_launch_values {
    struct qs_arguments arguments;
    const char *names[QS_MAX_ARGUMENTS];
    struct qs_value values[QS_MAX_ARGUMENTS];
    struct qs_geometry geometries[QS_MAX_TENSOR_LINES];
};

/* Until it is given a shape, a pointer is nowhere, and so cannot be scanned. */
struct qs_value qs_launch_pointer(const void *data, int dtype);

/* Every tensor that comes of it lies within the allocation that holds its pointer. */
enum qs_outcome qs_launch_values(const struct qs_kernel_form *form, const struct qs_launch *launch,
                                 struct qs_launch_values *values);
