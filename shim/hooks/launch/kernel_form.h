/* A rule fitted to one compiled kernel: where each argument of its signature comes from. */
#pragma once

#include <stdio.h>

#include "shim/hooks/launch/kernel_images.h"
#include "shim/rules/rules.h"
#include "shim/rules/tensor_line.h"

/* Sizes come from the driver. Names and types come from Triton's cache, for its kernels. */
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

/* Opens the kernel's source, which lies beside its cubin in Triton's cache. */
FILE *qs_triton_open_ttir(const char *cubin);

enum { QS_MAX_TEMPLATE_ARGUMENTS = 16 };

/* Gives the count of the leading template arguments that are integers or plain types. A type is a
 * string, without its namespace, that may point into `mangled`. */
int qs_template_arguments(const char *mangled, struct qs_value *arguments);

struct qs_argument_source {
    enum { QS_FROM_PARAMETER, QS_FROM_DIMENSION, QS_FIXED } from;
    int index; /* of the parameter or of the launch's dimension */
    size_t offset, size;
    enum qs_declared_type type;
    int dtype;
    struct qs_value fixed; /* the same in every launch */
};

struct qs_kernel_form {
    struct qs_rule rule; /* with only the signature that fits */
    struct qs_entry_point entry_point;
    bool from_call; /* the arguments are the Python call's, and several rules may be left */
    const char *names[QS_MAX_ARGUMENTS];
    struct qs_argument_source sources[QS_MAX_ARGUMENTS];
    int template_count;
    struct qs_value template_arguments[QS_MAX_TEMPLATE_ARGUMENTS];
};

/* Takes the first rule and signature that fit. The form must have its template arguments. */
enum qs_outcome qs_kernel_fit(const struct qs_entry_point *entry_point,
                              const struct qs_kernel_parameters *parameters,
                              struct qs_kernel_form *form);

/* The rules that take their arguments from Triton's Python call, which are those with a `named`
 * line and no `tensor` line. */
struct qs_entry_point qs_rules_that_read_the_call(const struct qs_entry_point *entry_point);
