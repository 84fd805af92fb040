/* Reads the file that QUANTSAN_SUPPRESS names, and matches findings and gaps against it. Matching
 * never allocates. docs/command.md describes the format. */
#include "shim/report/suppressed.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/json.h"
#include "base/message.h"
#include "base/text_file.h"
#include "base/words.h"
#include "core/log/finding.h"
#include "core/log/summary_lines.h"
#include "core/sites/sites.h"
#include "shim/per_process.h"

enum { MAX_ENTRIES = 1024, MAX_ENTRY_BYTES = 512, MAX_COMPLAINTS = 20 };

/* What a finding is matched by. In a pattern, a null field matches anything. */
struct subject {
    const char *kind, *op, *role, *layer;
};

static struct suppression {
    struct subject pattern;
    char *entry; /* the line's words, for the summary */
    int line;
} entries[MAX_ENTRIES];
static int entry_count;
static QS_PER_PROCESS uint64_t hits[MAX_ENTRIES];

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

static bool fits_but_for_layer(const struct subject *pattern, const struct subject *finding)
{
    return fits(pattern->kind, finding->kind) && fits(pattern->op, finding->op) &&
           fits(pattern->role, finding->role);
}

static bool accepts_gaps(const struct subject *pattern)
{
    return pattern->kind && strcasecmp(pattern->kind, "unchecked") == 0;
}

static const char **field_named(struct subject *pattern, const char *key)
{
    return strcasecmp(key, "kind") == 0    ? &pattern->kind
           : strcasecmp(key, "op") == 0    ? &pattern->op
           : strcasecmp(key, "role") == 0  ? &pattern->role
           : strcasecmp(key, "layer") == 0 ? &pattern->layer
                                           : NULL;
}

/* Returns what is wrong with the word, or null. */
static const char *read_word(char *word, struct subject *pattern)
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

static bool read_entry(const struct qs_words *words, struct suppression *entry,
                       struct qs_line *problem)
{
    char buffer[MAX_ENTRY_BYTES + 2];
    struct qs_line text = QS_LINE(buffer);
    *entry = (struct suppression){.line = words->line};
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

void qs_suppressed_load(const char *path)
{
    const char *unreadable;
    if (!path)
        return;
    /* The patterns point into this text, so it is never freed. */
    char *file_text = qs_read_text_file(path, &unreadable);
    if (!file_text) {
        qs_say("QUANTSAN_SUPPRESS: %.400s is not used: %s.", path, unreadable);
        return;
    }
    int complaints = 0;
    bool gives_up = false;
    struct qs_words words;
    for (qs_words_open(&words, file_text); !gives_up && qs_words_next(&words);) {
        char buffer[256];
        struct qs_line problem = QS_LINE(buffer);
        gives_up = complaints == MAX_COMPLAINTS || entry_count == MAX_ENTRIES;
        if (complaints == MAX_COMPLAINTS)
            qs_put(&problem, "too many lines are wrong, so the rest is not read");
        else if (gives_up)
            qs_put(&problem, "there are over %d entries, so the rest is not read", MAX_ENTRIES);
        else if (read_entry(&words, &entries[entry_count], &problem))
            entry_count++;
        if (problem.length) {
            qs_say("%.400s:%d: %s. The line is ignored.", path, words.line, buffer);
            complaints++;
        }
    }
}

bool qs_may_suppress(void)
{
    return entry_count > 0;
}

static struct subject subject_of(const struct qs_record *record, const char *layer)
{
    return (struct subject){qs_finding_kind(record), qs_site_op(record->site)->name,
                            qs_role_names[record->element.label.role], layer};
}

static struct suppression *first_match(const struct qs_record *record, const char *layer)
{
    struct subject finding = subject_of(record, layer);
    for (struct suppression *at = entries; at < entries + entry_count; at++)
        if (fits_but_for_layer(&at->pattern, &finding) && layer_fits(at->pattern.layer, layer))
            return at;
    return NULL;
}

static struct suppression *match(const struct qs_record *record, const struct qs_location *location)
{
    struct suppression *entry = first_match(record, location->layer);
    return entry || !location->region ? entry : first_match(record, location->region);
}

static int hit(struct suppression *entry)
{
    if (entry)
        hits[entry - entries]++;
    return entry ? entry->line : 0;
}

int qs_suppress(const struct qs_record *record, const struct qs_location *location)
{
    return hit(match(record, location));
}

bool qs_would_suppress(const struct qs_record *record, const struct qs_location *location)
{
    return match(record, location) != NULL;
}

int qs_accept_gap(const char *op)
{
    for (struct suppression *at = entries; at < entries + entry_count; at++)
        if (accepts_gaps(&at->pattern) && fits(at->pattern.op, op))
            return hit(at);
    return 0;
}

bool qs_suppression_needs_layer(const struct qs_record *record)
{
    struct subject finding = subject_of(record, NULL);
    for (const struct suppression *at = entries; at < entries + entry_count; at++)
        if (at->pattern.layer && fits_but_for_layer(&at->pattern, &finding))
            return true;
    return false;
}

void qs_suppressed_text(struct qs_line *line)
{
    for (const struct suppression *at = entries; at < entries + entry_count; at++)
        qs_put_suppression_hits(line, at->line, at->entry, hits[at - entries]);
}

void qs_suppressed_json(struct qs_line *line)
{
    if (!entry_count)
        return;
    qs_put_json_open(line, "suppressions", '[');
    for (const struct suppression *at = entries; at < entries + entry_count; at++) {
        qs_put_json_open(line, NULL, '{');
        qs_put_json_integer(line, "line", at->line);
        qs_put_json_integer(line, "hits", (int64_t)hits[at - entries]);
        qs_put_json_field(line, "entry", at->entry);
        qs_put_json_close(line, '}');
    }
    qs_put_json_close(line, ']');
}
