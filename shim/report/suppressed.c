/* Matches records against QUANTSAN_SUPPRESS. */
#include "shim/report/suppressed.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/message.h"
#include "core/log/finding.h"
#include "core/sites/sites.h"
#include "shim/report/suppressions.h"

static struct qs_suppressions list;

static void complain(const char *path, int line, const char *problem)
{
    if (line)
        qs_say("%.400s:%d: %s. The line is ignored.", path, line, problem);
    else
        qs_say("QUANTSAN_SUPPRESS: %.400s is not used: %s.", path, problem);
}

void qs_suppressed_load(const char *path)
{
    if (path)
        qs_suppressions_read(path, &list, complain);
}

bool qs_may_suppress(void)
{
    return list.count > 0;
}

static struct qs_subject subject_of(const struct qs_record *record, const char *layer)
{
    return (struct qs_subject){qs_finding_kind(record), qs_site_op(record->site)->name,
                               qs_role_names[record->element.label.role], layer};
}

static struct qs_suppression *match(const struct qs_record *record,
                                    const struct qs_location *location)
{
    struct qs_subject finding = subject_of(record, location->layer);
    struct qs_suppression *entry = qs_suppressions_match(&list, &finding);
    finding.layer = location->region;
    return entry || !finding.layer ? entry : qs_suppressions_match(&list, &finding);
}

static int hit(struct qs_suppression *entry)
{
    if (entry)
        entry->hits++;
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
    return hit(qs_suppressions_match_gap(&list, op));
}

bool qs_suppression_needs_layer(const struct qs_record *record)
{
    struct qs_subject finding = subject_of(record, NULL);
    return qs_suppressions_need_layer(&list, &finding);
}

void qs_suppressed_text(struct qs_line *line)
{
    for (const struct qs_suppression *at = list.entries; at < list.entries + list.count; at++) {
        if (at->hits)
            qs_put(line, "  Suppressed %" PRIu64 " by line %d: ", at->hits, at->line);
        else
            qs_put(line, "  Unused suppression on line %d: ", at->line);
        qs_put_text(line, at->entry);
        qs_put(line, "\n");
    }
}

void qs_suppressed_json(struct qs_line *line)
{
    for (int i = 0; i < list.count; i++) {
        qs_put(line, "%s{\"line\": %d, \"hits\": %" PRIu64, i ? ", " : ", \"suppressions\": [",
               list.entries[i].line, list.entries[i].hits);
        qs_put_json_field(line, "entry", list.entries[i].entry);
        qs_put(line, i + 1 < list.count ? "}" : "}]");
    }
}

void qs_suppressed_forget(void)
{
    for (int i = 0; i < list.count; i++)
        list.entries[i].hits = 0;
}
