/* What all findings have in common. docs/log.md describes the fields. */
#include "report/finding.h"

#include <inttypes.h>
#include <unistd.h>

#include "report/wording.h"
#include "state/sites.h"

static const char *const kinds[] = {
#define QS_FINDING(id, name) name,
#include "findings.def"
#undef QS_FINDING
};

static const struct {
    void (*text)(const struct qs_record *, struct qs_line *);
    void (*json)(const struct qs_record *, struct qs_line *);
} wordings[] = {
#define QS_CHECK(id, name) {qs_##name##_text, qs_##name##_json},
#include "checks.def"
#undef QS_CHECK
};

void qs_finding_text(const struct qs_record *record, struct qs_line *line)
{
    static const char *const severities[] = {
        [QS_ERROR] = "ERROR", [QS_WARNING] = "WARNING", [QS_NOTE] = "NOTE"};
    qs_put(line, "[quantsan] %s %s in ", severities[record->severity], kinds[record->kind]);
    qs_put_text(line, qs_site_op(record->site)->name);
    qs_put(line, ", site %u (pid %d, run %" PRIu64 "%s", record->site, getpid(), record->run,
           record->in_graph ? ", graph replay" : "");
    if (record->has_tactic)
        qs_put(line, ", tactic %d", record->tactic);
    qs_put(line, ")\n");
    wordings[record->check].text(record, line);
}

void qs_finding_json(const struct qs_record *record, struct qs_line *line)
{
    static const char *const severities[] = {
        [QS_ERROR] = "error", [QS_WARNING] = "warning", [QS_NOTE] = "note"};
    if (record->follows)
        qs_put(line, "{\"type\": \"consequence\", \"follows\": %u", record->follows);
    else
        qs_put(line, "{\"type\": \"finding\", \"severity\": \"%s\"", severities[record->severity]);
    qs_put(line, ", \"kind\": \"%s\", \"op\": ", kinds[record->kind]);
    qs_put_json_string(line, qs_site_op(record->site)->name);
    qs_put(line, ", ");
    qs_put_operand_json(line, &record->spot);
    qs_put(line, ", \"count\": %" PRIu64 ", \"site\": %u, \"run\": %" PRIu64 ", \"in_graph\": %s",
           record->count, record->site, record->run, record->in_graph ? "true" : "false");
    if (record->slot >= 0)
        qs_put(line, ", \"slot\": %" PRId64, record->slot);
    if (record->has_tactic)
        qs_put(line, ", \"tactic\": %d", record->tactic);
    wordings[record->check].json(record, line);
    qs_put(line, "}\n");
}
