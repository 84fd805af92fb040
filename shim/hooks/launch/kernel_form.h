/* A rule fitted to one compiled kernel: where each argument of its signature comes from. */
#pragma once

#include "shim/hooks/launch/kernel_parameters.h"
#include "shim/hooks/launch/kernel_template.h"
#include "shim/rules/rules.h"

enum qs_source {
    QS_FROM_PARAMETER,
    QS_FROM_DIMENSION,
    QS_FROM_CONSTANT,
    QS_FROM_TEMPLATE,
    QS_FROM_NOWHERE
};

struct qs_argument_source {
    enum qs_source from;
    long index; /* of the parameter or of the launch's dimension, or the constant itself */
    size_t offset, size;
    enum qs_declared_type type;
    int dtype;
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

/* Takes the first rule and signature that fit. */
enum qs_outcome qs_kernel_fit(const struct qs_entry_point *entry_point,
                              const struct qs_kernel_parameters *parameters,
                              struct qs_kernel_form *form);

/* The rules that take their arguments from Triton's Python call, which are those with a `named`
 * line and no `tensor` line. */
struct qs_entry_point qs_rules_that_read_the_call(const struct qs_entry_point *entry_point);
