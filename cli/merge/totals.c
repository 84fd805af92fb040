/* Adds up the summaries, and widens each layer's measures to hold those of all ranks. */
#include <limits.h>

#include "cli/merge/report.h"

static const char *const counts[] = {"checked", "unchecked", "repeats",  "consequences",
                                     "dropped", "unarmed",   "ungraded", "suppressed"};

/* The lists of a summary: the fields that name an entry, and those that are added up. */
static const struct list {
    const char *field, *names[4], *sums[4];
} lists[] = {
    {"ops", {"op", "kind"}, {"checked", "unchecked", "reasons"}},
    {"checks", {"check"}, {"planned", "skipped", "completed"}},
    {"suppressions", {"line", "entry"}, {"hits"}},
    {"kernels", {"kernel"}, {"runs"}},
};

enum { LIST_COUNT = sizeof lists / sizeof *lists };

static void add_count(json_t *total, const json_t *part, const char *field)
{
    json_int_t sum;
    if (__builtin_add_overflow(qs_count_of(total, field), qs_count_of(part, field), &sum))
        sum = LLONG_MAX;
    qs_set_number(total, field, sum);
}

/* Adds up a field that is a count, or an object of counts. */
static void add_field(json_t *total, const json_t *part, const char *field)
{
    json_t *value = json_object_get(part, field);
    if (json_is_integer(value))
        add_count(total, part, field);
    QS_FOR_MEMBERS (value, name, count)
        add_count(json_object_get(total, field), value, name);
}

/* The higher of the two numbers, or with a `sign` of -1, the lower. */
static void keep_extreme(json_t *total, const json_t *part, const char *field, int sign)
{
    json_t *old = json_object_get(total, field), *value = json_object_get(part, field);
    if (json_is_number(value) &&
        (!old || sign * json_number_value(value) > sign * json_number_value(old)))
        json_object_set(total, field, value);
}

static void add_entry(json_t *table, const struct list *list, json_t *entry)
{
    QS_AUTO char *key = qs_key_of(entry, list->names);
    json_t *total = json_object_get(table, key);
    if (!total)
        json_object_set(table, key, entry);
    for (const char *const *field = list->sums; total && *field; field++)
        add_field(total, entry, *field);
    if (total)
        keep_extreme(total, entry, "share", 1);
}

void qs_add_summary(struct qs_report *report, json_t *summary)
{
    json_t *totals = report->totals;
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        add_count(totals, summary, counts[i]);
    if (qs_id_of(summary, "kernel_runs") != QS_NONE)
        add_count(totals, summary, "kernel_runs");
    keep_extreme(totals, summary, "steps", 1);
    keep_extreme(totals, summary, "unchecked_share", 1);
    if (*qs_text_of(summary, "coverage") &&
        (!json_object_get(totals, "coverage") || !qs_field_is(summary, "coverage", "on")))
        json_object_set(totals, "coverage", json_object_get(summary, "coverage"));
    for (const struct list *list = lists; list < lists + LIST_COUNT; list++)
        QS_FOR_ITEMS (json_object_get(summary, list->field), i, entry)
            add_entry(qs_member(totals, list->field, json_object), list, entry);
    QS_FOR_ITEMS (json_object_get(summary, "never_checked"), i, entry)
        if (json_is_string(entry))
            json_object_set(qs_member(totals, "never_checked", json_object),
                            json_string_value(entry), entry);
}

json_t *qs_total_summary(const struct qs_report *report)
{
    json_t *summary = json_pack("{ss}", "type", "summary");
    json_t *never_checked = json_object_get(report->totals, "never_checked");
    QS_FOR_MEMBERS (json_object_get(report->totals, "ops"), key, value)
        if (qs_count_of(value, "checked"))
            json_object_del(never_checked, qs_text_of(value, "kind"));
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        qs_set_number(summary, counts[i], 0);
    QS_FOR_MEMBERS (report->totals, key, value)
        json_object_set_new(summary, key,
                            json_is_object(value) ? qs_values_of(value) : json_incref(value));
    return summary;
}

void qs_add_measure(struct qs_source *source, const json_t *line)
{
    static const char *const names[] = {"type", "layer", "position", "op", "role", "operand", NULL};
    static const char *const extremes[] = {"min", "max", "clipped", "flushed", NULL};
    int place = qs_place_number(source, line);
    QS_AUTO char *key = qs_sprintf("%d %s %s %s", place, qs_text_of(line, "op"),
                                   qs_text_of(line, "role"), qs_text_of(line, "operand"));
    json_t *measure = qs_member(source->report->measures, key, json_object);
    qs_copy_fields(measure, line, names);
    qs_set_number(measure, "place", place);
    for (const char *const *field = extremes; *field; field++)
        keep_extreme(measure, line, *field, field == extremes ? -1 : 1);
}
