/* What all findings have in common. docs/log.md describes the fields. */
#include "core/log/finding.h"

#include <inttypes.h>

#include "base/json.h"
#include "core/log/location.h"
#include "core/log/rank.h"
#include "core/log/wording.h"
#include "core/sites/sites.h"

static const char *const kinds[] = {
#define QS_FINDING(id, name) name,
#include "device/protocol/findings.def"
#undef QS_FINDING
};

static const struct {
    void (*text)(const struct qs_record *, struct qs_line *);
    void (*json)(const struct qs_record *, struct qs_line *);
} wordings[] = {
#define QS_CHECK(id, name, ...) {qs_##name##_text, qs_##name##_json},
#include "device/protocol/checks.def"
#undef QS_CHECK
};

const char *qs_finding_kind(const struct qs_record *record)
{
    return kinds[record->kind];
}

void qs_finding_text(const struct qs_record *record, const struct qs_location *location,
                     struct qs_line *line)
{
    static const char *const severities[] = {
        [QS_ERROR] = "ERROR", [QS_WARNING] = "WARNING", [QS_NOTE] = "NOTE"};
    qs_put(line, "[quantsan] %s %s in ", severities[record->severity], kinds[record->kind]);
    qs_put_text(line, qs_site_op(record->site)->name);
    qs_put(line, ", ");
    qs_put_location(line, record->site, location);
    qs_put(line, " (");
    qs_put_process(line);
    qs_put(line, ", %s %" PRIu64, record->in_graph ? "graph replay" : "run", record->run);
    if (record->has_tactic)
        qs_put(line, ", tactic %d", record->tactic);
    if (!location->layer && location->caller) {
        qs_put(line, ", called from ");
        qs_put_text(line, location->caller);
    }
    qs_put(line, ")\n");
    wordings[record->check].text(record, line);
}

static void put_wording_json(const struct qs_record *record, struct qs_line *line)
{
    char buffer[4096] = "";
    struct qs_line text = QS_LINE(buffer);
    wordings[record->check].text(record, &text);
    if (text.length && buffer[text.length - 1] == '\n')
        buffer[text.length - 1] = '\0';
    qs_put_json_field(line, "text", buffer);
}

void qs_put_finding_type(const struct qs_record *record, int suppression, struct qs_line *line)
{
    if (suppression)
        qs_put(line, "{\"type\": \"suppressed\", \"line\": %d, ", suppression);
    else
        qs_put(line, "{\"type\": \"%s\", ", record->follows ? "consequence" : "finding");
}

void qs_finding_fields(const struct qs_record *record, const struct qs_location *location,
                       struct qs_line *line)
{
    static const char *const severities[] = {
        [QS_ERROR] = "error", [QS_WARNING] = "warning", [QS_NOTE] = "note"};
    if (record->follows)
        qs_put(line, "\"follows\": %u", record->follows);
    else
        qs_put(line, "\"severity\": \"%s\"", severities[record->severity]);
    qs_put(line, ", \"kind\": \"%s\", \"op\": ", kinds[record->kind]);
    qs_put_json_string(line, qs_site_op(record->site)->name);
    qs_put(line, ", ");
    qs_put_operand_json(line, &record->element);
    qs_put(line, ", \"count\": %" PRIu64 ", \"site\": %u, \"run\": %" PRIu64 ", \"in_graph\": %s",
           record->count, record->site, record->run, record->in_graph ? "true" : "false");
    if (record->slot >= 0)
        qs_put(line, ", \"slot\": %" PRId64, record->slot);
    if (record->has_tactic)
        qs_put(line, ", \"tactic\": %d", record->tactic);
    if (qs_rank() >= 0)
        qs_put(line, ", \"rank\": %d", qs_rank());
    qs_put_location_json(line, location);
    wordings[record->check].json(record, line);
    if (!record->follows)
        put_wording_json(record, line);
}

void qs_finding_json(const struct qs_record *record, struct qs_line *line)
{
    struct qs_location location = qs_locate_finding(record);
    qs_put_finding_type(record, 0, line);
    qs_finding_fields(record, &location, line);
    qs_put(line, "}\n");
}
