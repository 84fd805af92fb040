/* Loads rule files, and finds the rules for a function. */
#include "rules/rules.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdio.h>

#include "report/output.h"
#include "rules/parser.h"
#include "state/arming.h"

enum { MAX_FILE_BYTES = 1 << 20 };

extern const char qs_builtin_rules[];

static struct qs_rule *rules;

/* Null after a message. */
static char *read_text(const char *path)
{
    FILE *file = fopen(path, "re");
    char *text = file ? malloc(MAX_FILE_BYTES + 1) : NULL;
    size_t size = text ? fread(text, 1, MAX_FILE_BYTES + 1, file) : 0;
    const char *problem = NULL;
    if (!text || ferror(file))
        problem = strerror(errno);
    else if (size > MAX_FILE_BYTES)
        problem = "it is over the limit of 1 MiB";
    else if (memchr(text, '\0', size))
        problem = "it is UTF-16 or binary; save it as UTF-8";
    if (file)
        fclose(file);

    char *fitted = problem || !text ? NULL : strndup(text, size);
    free(text);
    if (problem)
        qs_say("QUANTSAN_RULES: %.400s is not used: %s.", path, problem);
    return fitted;
}

/* Rules point into their text, so it is kept for the life of the process. */
void qs_rules_load(const char *files)
{
    struct qs_rule **end = &rules;
    char *list = files ? strdup(files) : NULL;
    for (char *rest = list, *path; (path = strsep(&rest, ":"));) {
        char *text = *path ? read_text(path) : NULL;
        if (text)
            end = qs_parse_rules(path, text, end);
    }
    free(list);
    char *builtin = strdup(qs_builtin_rules);
    if (builtin)
        qs_parse_rules("built-in rules", builtin, end);
}

static bool names(const struct qs_rule *rule, enum qs_abi abi, const char *module,
                  const char *function)
{
    for (int i = 0; i < rule->match_count; i++)
        if (rule->matches[i].abi == abi &&
            fnmatch(rule->matches[i].module, module, FNM_CASEFOLD) == 0 &&
            fnmatch(rule->matches[i].function, function, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

struct qs_entry_point qs_rules_find(enum qs_abi abi, const char *module, const char *function)
{
    struct qs_entry_point found = {0};
    for (const struct qs_rule *rule = rules; rule; rule = rule->next) {
        if (!names(rule, abi, module, function))
            continue;
        if (found.rule_count == QS_MAX_CANDIDATES) {
            qs_say("more than %d rules name %.100s::%.100s. Those from '%.60s' on are not used for "
                   "it.",
                   QS_MAX_CANDIDATES, module, function, rule->name);
            break;
        }
        found.rules[found.rule_count++] = rule;
        if (rule->engine)
            qs_arming_notice_engine();
    }
    if (found.rule_count == 0 && abi != QS_KERNEL) {
        /* Attention modules have names of 200 letters: the function's must survive the cut. */
        char name[QS_MAX_OP_NAME];
        snprintf(name, sizeof name, "%.64s::%.61s", module, function);
        found.unruled = qs_op_named(name, QS_OP_OTHER);
    }
    return found;
}
