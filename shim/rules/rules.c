/* Loads rule files, and finds the rules for a function. */
#include "shim/rules/rules.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>

#include "base/message.h"
#include "base/text_file.h"
#include "core/arming.h"
#include "shim/rules/parser.h"

extern const char qs_builtin_rules[];

static struct qs_rule *rules;

/* Rules point into their text, so it is kept for the life of the process. */
void qs_rules_load(const char *files)
{
    struct qs_rule **end = &rules;
    char *list = files ? strdup(files) : NULL;
    for (char *rest = list, *path; (path = strsep(&rest, ":"));) {
        const char *problem = NULL;
        char *text = *path ? qs_read_text_file(path, &problem) : NULL;
        if (problem) {
            qs_say("QUANTSAN_RULES: %.400s is not used: %s.", path, problem);
            qs_note_refused_rule(basename(path));
        }
        if (text)
            end = qs_parse_rules(path, text, end);
    }
    free(list);
    for (const struct qs_rule *rule = rules; rule; rule = rule->next)
        for (int i = 0; rule->engine && i < rule->match_count; i++)
            if (rule->matches[i].abi == QS_FUNCTION)
                qs_arming_expect_engine();
    char *builtin = strdup(qs_builtin_rules);
    if (builtin)
        qs_parse_rules("built-in rules", builtin, end);
}

/* `import torch` asks about thousands of ops, and most patterns differ in their first letter. */
static bool fits(const char *pattern, const char *name)
{
    if ((isalnum((unsigned char)*pattern) || *pattern == '_') &&
        !qs_may_be_same_letter(*pattern, *name))
        return false;
    return fnmatch(pattern, name, FNM_CASEFOLD) == 0;
}

/* The first of the rule's lines that names the function, or -1. */
static int match_of(const struct qs_rule *rule, enum qs_abi abi, const char *module,
                    const char *function)
{
    for (int i = 0; i < rule->match_count; i++)
        if (rule->matches[i].abi == abi && fits(rule->matches[i].module, module) &&
            (!function || fits(rule->matches[i].function, function)))
            return i;
    return -1;
}

bool qs_has_rule(enum qs_abi abi, const char *module, const char *function)
{
    const struct qs_rule *rule = rules;
    while (rule && match_of(rule, abi, module, function) < 0)
        rule = rule->next;
    return rule != NULL;
}

struct qs_entry_point qs_register_entry_point(enum qs_abi abi, const char *module,
                                              const char *function)
{
    struct qs_entry_point found = {0};
    for (const struct qs_rule *rule = rules; rule; rule = rule->next) {
        int match = match_of(rule, abi, module, function);
        if (match < 0)
            continue;
        if (rule->has_writes_line) {
            found.writes_rule = found.writes_rule ? found.writes_rule : rule;
            continue;
        }
        if (found.rule_count == QS_MAX_CANDIDATES) {
            qs_say("more than %d rules name %.100s::%.100s. Those from '%.60s' on are not used for "
                   "it.",
                   QS_MAX_CANDIDATES, module, function, rule->name);
            break;
        }
        found.matches[found.rule_count] = (uint8_t)match;
        found.rules[found.rule_count++] = rule;
        if (rule->engine)
            qs_arming_notice_engine();
    }
    if (found.rule_count)
        found.writes_rule = NULL;
    /* Most kernels are not worth counting, so the launch hook decides that itself. */
    if (found.rule_count)
        found.op = found.rules[0]->op;
    else if (abi != QS_KERNEL)
        found.op = qs_op_with_no_rule(module, function);
    return found;
}
