/* The rules of the process: the user's, then the built-in ones. */
#pragma once

#include "shim/rules/rule.h"

enum { QS_MAX_MODULE_NAME = 256, QS_MAX_CANDIDATES = 8 };

/* A function of a hooked library. */
struct qs_entry_point {
    int rule_count;
    const struct qs_rule *rules[QS_MAX_CANDIDATES]; /* that name it, in order of precedence */
    struct qs_op *unruled; /* where it is counted if there are none, unless it computes nothing */
};

/* `files` is a colon-separated list, or null. */
void qs_rules_load(const char *files);

/* Call it when the function is registered or loaded: that is how an engine is noticed. */
struct qs_entry_point qs_rules_find(enum qs_abi abi, const char *module, const char *function);
