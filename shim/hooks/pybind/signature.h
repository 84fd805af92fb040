/* A pybind11 function's parameters, from the signature that opens its docstring. */
#pragma once

#include "shim/hooks/torch/schema.h"
#include "shim/rules/value.h"

struct qs_pybind_signature {
    int count;
    const char *names[QS_TORCH_MAX_SLOTS];
    struct qs_value defaults[QS_TORCH_MAX_SLOTS]; /* QS_VALUE_OTHER if there is no plain one */
    char text[];                                  /* which both point into */
};

/* One allocation, for the caller to free. Null if there is no signature, or it has *args or
 * **kwargs, as that of an overloaded function does. */
struct qs_pybind_signature *qs_pybind_parse_signature(const char *docstring);
