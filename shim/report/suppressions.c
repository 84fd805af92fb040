/* The parser and the matcher. Nothing that matches allocates. */
#include "shim/report/suppressions.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/line.h"
#include "base/text_file.h"
#include "base/words.h"
#include "core/call/call.h"

enum { MAX_ENTRY_BYTES = 512 };

static const char *const kinds[] = {
#define QS_FINDING(id, name) name,
#include "device/protocol/findings.def"
#undef QS_FINDING
};

static bool fits(const char *pattern, const char *text)
{
    return !pattern || (text && fnmatch(pattern, text, FNM_CASEFOLD) == 0);
}

static bool fits_any(const char *pattern, const char *const *words, int count)
{
    while (count && !fits(pattern, words[count - 1]))
        count--;
    return count > 0;
}

/* Copies the first dotted component, and returns the others or null. */
static const char *take_component(const char *path, char component[MAX_ENTRY_BYTES + 1])
{
    size_t length = strcspn(path, ".");
    snprintf(component, MAX_ENTRY_BYTES + 1, "%.*s", (int)length, path);
    return path[length] ? path + length + 1 : NULL;
}

static bool layer_starts_with(const char *layer, const char *pattern)
{
    char wanted[MAX_ENTRY_BYTES + 1], found[MAX_ENTRY_BYTES + 1];
    while (pattern && layer) {
        pattern = take_component(pattern, wanted);
        layer = take_component(layer, found);
        if (!fits(wanted, found))
            return false;
    }
    return !pattern;
}

static bool layer_fits(const char *pattern, const char *layer)
{
    char passed[MAX_ENTRY_BYTES + 1];
    while (pattern && layer && !layer_starts_with(layer, pattern))
        layer = take_component(layer, passed);
    return !pattern || layer;
}

static bool fits_but_for_layer(const struct qs_subject *pattern, const struct qs_subject *finding)
{
    return fits(pattern->kind, finding->kind) && fits(pattern->op, finding->op) &&
           fits(pattern->role, finding->role);
}

struct qs_suppression *qs_suppressions_match(const struct qs_suppressions *list,
                                             const struct qs_subject *finding)
{
    for (int i = 0; i < list->count; i++) {
        const struct qs_subject *pattern = &list->entries[i].pattern;
        if (fits_but_for_layer(pattern, finding) && layer_fits(pattern->layer, finding->layer))
            return &list->entries[i];
    }
    return NULL;
}

static bool accepts_gaps(const struct qs_subject *pattern)
{
    return pattern->kind && strcasecmp(pattern->kind, "unchecked") == 0;
}

struct qs_suppression *qs_suppressions_match_gap(const struct qs_suppressions *list, const char *op)
{
    for (int i = 0; i < list->count; i++)
        if (accepts_gaps(&list->entries[i].pattern) && fits(list->entries[i].pattern.op, op))
            return &list->entries[i];
    return NULL;
}

bool qs_suppressions_need_layer(const struct qs_suppressions *list,
                                const struct qs_subject *finding)
{
    for (int i = 0; i < list->count; i++)
        if (list->entries[i].pattern.layer &&
            fits_but_for_layer(&list->entries[i].pattern, finding))
            return true;
    return false;
}

static const char **field_named(struct qs_subject *pattern, const char *key)
{
    return strcasecmp(key, "kind") == 0    ? &pattern->kind
           : strcasecmp(key, "op") == 0    ? &pattern->op
           : strcasecmp(key, "role") == 0  ? &pattern->role
           : strcasecmp(key, "layer") == 0 ? &pattern->layer
                                           : NULL;
}

/* Returns what is wrong with the word, or null. */
static const char *read_word(char *word, struct qs_subject *pattern)
{
    char *value = word;
    const char **field = field_named(pattern, strsep(&value, "=:"));
    if (!field || !value)
        return "is not kind=, op=, role= or layer=";
    if (*field)
        return "repeats a key; give each choice a line of its own";
    if (!*value || strchr(value, '='))
        return "has no value";
    if (strpbrk(value, "|\"'"))
        return "has a quote or a bar; write one bare pattern";
    *field = value;
    if (accepts_gaps(pattern) && (pattern->role || pattern->layer))
        return "does not go with the rest: a gap has an op, but no role or layer";
    if (field == &pattern->kind && !accepts_gaps(pattern) &&
        !fits_any(value, kinds, sizeof kinds / sizeof *kinds))
        return "names no kind of finding";
    if (field == &pattern->role && !fits_any(value, qs_role_names, QS_ROLE_COUNT))
        return "names no role";
    if (field == &pattern->layer &&
        (*value == '.' || strstr(value, "..") || value[strlen(value) - 1] == '.'))
        return "has an empty component";
    return NULL;
}

static bool read_entry(const struct qs_words *words, struct qs_suppression *entry,
                       struct qs_line *problem)
{
    char buffer[MAX_ENTRY_BYTES + 2];
    struct qs_line text = QS_LINE(buffer);
    *entry = (struct qs_suppression){.line = words->line};
    for (int i = 0; i < words->count && !problem->length; i++) {
        size_t start = text.length + (i > 0);
        qs_put(&text, "%s%s", i ? " " : "", words->word[i]);
        const char *wrong = read_word(words->word[i], &entry->pattern);
        if (text.length > MAX_ENTRY_BYTES)
            qs_put(problem, "the line is over the limit of %d bytes", MAX_ENTRY_BYTES);
        else if (wrong)
            qs_put(problem, "'%.100s' %s", buffer + start, wrong);
    }
    if (!problem->length && !(entry->entry = strndup(buffer, text.length)))
        qs_put(problem, "there is no memory for it");
    return !problem->length;
}

bool qs_suppressions_read(const char *path, struct qs_suppressions *list, qs_complaint *complain)
{
    const char *unreadable = "there is no memory for it";
    *list = (struct qs_suppressions){calloc(QS_MAX_SUPPRESSIONS, sizeof *list->entries), 0, NULL};
    if (!list->entries || !(list->text = qs_read_text_file(path, &unreadable))) {
        complain(path, 0, unreadable);
        return false;
    }
    enum { MAX_COMPLAINTS = 20 };
    int complaints = 0;
    struct qs_words words;
    for (qs_words_open(&words, list->text); qs_words_next(&words);) {
        char buffer[256];
        struct qs_line problem = QS_LINE(buffer);
        if (list->count == QS_MAX_SUPPRESSIONS || complaints == MAX_COMPLAINTS) {
            complain(path, words.line,
                     complaints == MAX_COMPLAINTS
                         ? "too many lines are wrong, so the rest is not read"
                         : "there are over 1024 entries, so the rest is not read");
            return false;
        }
        if (read_entry(&words, &list->entries[list->count], &problem)) {
            list->count++;
        } else {
            complain(path, words.line, buffer);
            complaints++;
        }
    }
    return complaints == 0;
}
