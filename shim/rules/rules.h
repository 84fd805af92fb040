/* The rules of the process: the user's, then the built-in ones. */
#pragma once

#include "shim/rules/rule.h"

enum { QS_MAX_MODULE_NAME = 256, QS_MAX_CANDIDATES = 8 };

/* A function of a hooked library. */
struct qs_entry_point {
    int rule_count;
    const struct qs_rule *rules[QS_MAX_CANDIDATES]; /* that name it, in order of precedence */
    uint8_t matches[QS_MAX_CANDIDATES];             /* in each, the first line that names it */
    struct qs_op *op;   /* counts a call that matches no signature; null if that is not counted */
    const char *module; /* its name, where the hook keeps that for conditions; else null */
    /* The first rule with a `writes` line that names it, unless another checks it. It is not among
     * `rules`, so the function is counted as one with no rule. */
    const struct qs_rule *writes_rule;
};

/* A quick test in front of a comparison that ignores case. */
static inline bool qs_may_be_same_letter(char one, char other)
{
    return !((one ^ other) & ~('a' ^ 'A'));
}

/* `files` is a colon-separated list, or null. */
void qs_rules_load(const char *files);

/* Whether a rule names the function or, if that is null, any function of the module. */
bool qs_has_rule(enum qs_abi abi, const char *module, const char *function);

/* For a hook, when the host registers or loads a function: looks up the rules that name it, and
 * switches engine mode on if one of them has an `engine` line. */
struct qs_entry_point qs_register_entry_point(enum qs_abi abi, const char *module,
                                              const char *function);
