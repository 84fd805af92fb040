/* The names that a program gives to tensors and ops through quantsan.h. */
#pragma once

#include "shim/rules/rules.h"

struct qs_api_name {
    const char *name; /* a lasting copy; null past the limit */
    struct qs_entry_point entry_point;
};

enum qs_api_subject { QS_API_TENSOR, QS_API_OP };

/* Never null, and valid for the life of the process. */
const struct qs_api_name *qs_api_named(enum qs_api_subject subject, const char *name);
