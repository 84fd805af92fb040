/* Suppression files: docs/suppressions.md. The shim and the command both link this. It keeps no
 * state of its own, and prints nothing. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* What a finding is matched by. In an entry, null matches anything; in a finding, only that. */
struct qs_subject {
    const char *kind, *op, *role, *layer;
};

struct qs_suppression {
    struct qs_subject pattern;
    char *entry; /* its words, for a report */
    int line;
    uint64_t hits; /* the caller's to count */
};

enum { QS_MAX_SUPPRESSIONS = 1024 };

struct qs_suppressions {
    struct qs_suppression *entries;
    int count;
    char *text; /* that the patterns point into */
};

/* `line` is 0 if the whole file is not used. The problem may quote the file. */
typedef void qs_complaint(const char *path, int line, const char *problem);

/* A line with a problem is left out. Returns whether there was none. */
bool qs_suppressions_read(const char *path, struct qs_suppressions *list, qs_complaint *complain);

/* The first entry that matches, or null. */
struct qs_suppression *qs_suppressions_match(const struct qs_suppressions *list,
                                             const struct qs_subject *finding);

/* Only an entry that spells out kind=unchecked accepts a gap. */
struct qs_suppression *qs_suppressions_match_gap(const struct qs_suppressions *list,
                                                 const char *op);

/* Whether a finding that has no layer yet might match once it has. */
bool qs_suppressions_need_layer(const struct qs_suppressions *list,
                                const struct qs_subject *finding);
