/* Keeps each thread's stack of region labels. */
#include "core/sites/regions.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/message.h"
#include "base/runtime.h"

/* Labels are never freed, and a program may well number its steps in them. */
enum { MAX_DEPTH = 16, MAX_LABEL_BYTES = 256, MAX_LABELS = 1 << 14 };

static void *labels;
static int label_count;

static _Thread_local const char *stack[MAX_DEPTH];
static _Thread_local unsigned depth;

static int compare(const void *left, const void *right)
{
    return strcmp(left, right);
}

/* Null past the limit. */
static const char *intern(const char *label)
{
    pthread_mutex_lock(&qs_tables_lock);
    char **known = tfind(label, &labels, compare);
    bool is_first_too_many = !known && label_count == MAX_LABELS;
    if (!known && label_count <= MAX_LABELS && ++label_count <= MAX_LABELS) {
        char *copy = strdup(label);
        known = copy ? tsearch(copy, &labels, compare) : NULL;
        if (!known)
            free(copy);
    }
    const char *interned = known ? *known : NULL;
    pthread_mutex_unlock(&qs_tables_lock);
    if (is_first_too_many)
        qs_say("there are more than %d region labels. New ones are ignored.", MAX_LABELS);
    return interned;
}

const char *qs_region_label(void)
{
    return depth ? stack[(depth < MAX_DEPTH ? depth : MAX_DEPTH) - 1] : NULL;
}

void qs_region_enter(const char *label)
{
    const char *outer = qs_region_label(), *inner = NULL;
    if (depth++ >= MAX_DEPTH)
        return;
    if (label && *label) {
        char joined[MAX_LABEL_BYTES];
        snprintf(joined, sizeof joined, "%s%s%s", outer ? outer : "", outer ? "." : "", label);
        inner = intern(joined);
    }
    stack[depth - 1] = inner ? inner : outer;
}

void qs_region_leave(void)
{
    depth -= depth > 0;
}
