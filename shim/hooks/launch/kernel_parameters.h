/* What is known of a kernel's parameters: their sizes from the driver, and for a Triton kernel
 * their names and types from its cache. */
#pragma once

#include "shim/hooks/launch/kernel_images.h"
#include "shim/rules/tensor_line.h"

struct qs_kernel_parameter {
    size_t offset, size;
    char name[64];
    enum qs_declared_type type;
    int dtype; /* of what it points to, as in a condition, or QS_NO_DTYPE */
};

struct qs_kernel_parameters {
    bool named;
    int count;
    struct qs_kernel_parameter parameter[QS_MAX_ARGUMENTS];
    long reshaped; /* the last extent of the first reshape in which that is over 1, or 0 */
};

/* Adds names and types, if the cache entries for this image agree with each other and with the
 * sizes. The scratch pointers that Triton appends are then left out. */
void qs_triton_describe(const struct qs_image *image, const char *kernel,
                        struct qs_kernel_parameters *parameters);
