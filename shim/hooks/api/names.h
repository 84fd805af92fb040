/* The names that a program gives to tensors and ops through quantsan.h. */
#pragma once

#include "shim/rules/rules.h"

struct qs_api_name {
    const char *name; /* a lasting copy; null past the limit */
    struct qs_entry_point entry_point;
};

/* Never null, and valid for the life of the process. */
const struct qs_api_name *qs_api_tensor_named(const char *name);
const struct qs_api_name *qs_api_op_named(const char *name);
