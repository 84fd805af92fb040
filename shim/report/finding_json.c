/* A finding as a line of the log. docs/log.md describes the fields. */
#include <inttypes.h>

#include "report/finding.h"
#include "report/record.h"
#include "state/sites.h"

static void put_operand(const struct qs_spot *spot, struct qs_line *line)
{
    qs_put(line, "\"role\": \"%s\", \"operand\": ", qs_role_names[spot->label.role]);
    qs_put_json_string(line, spot->label.name);
    qs_put(line, ", \"format\": \"%s\", \"shape\": [", qs_formats[spot->label.format].name);
    qs_put_numbers(line, spot->shape.extent, spot->shape.rank, ", ");
    qs_put(line, "], \"zone\": \"%s\"", qs_zones[spot->zone].name);
    if (qs_is_outside_shape(spot)) {
        qs_put(line, ", \"byte\": %" PRIu64, spot->first);
    } else {
        qs_put(line, ", \"first\": ");
        qs_put_index(line, spot);
    }
}

void qs_finding_json(const struct qs_record *record, struct qs_line *line)
{
    static const char *const severities[] = {
        [QS_ERROR] = "error", [QS_WARNING] = "warning", [QS_NOTE] = "note"};
    static const char *const verdicts[] = {[QS_ARRIVED] = "arrived",
                                           [QS_CREATED] = "created",
                                           [QS_ERASED] = "erased",
                                           [QS_STORED] = "stored"};
    if (record->follows)
        qs_put(line, "{\"type\": \"consequence\", \"follows\": %u", record->follows);
    else
        qs_put(line, "{\"type\": \"finding\", \"severity\": \"%s\"", severities[record->severity]);
    qs_put(line, ", \"kind\": \"%s\", \"op\": ", qs_kind_of(record)->name);
    qs_put_json_string(line, qs_site_op(record->site)->name);
    qs_put(line, ", ");
    put_operand(&record->spot, line);
    qs_put(line,
           ", \"count\": %" PRIu64 ", \"site\": %u, \"run\": %" PRIu64
           ", \"in_graph\": %s, \"verdict\": \"%s\"",
           record->count, record->site, record->run, record->in_graph ? "true" : "false",
           verdicts[record->verdict]);
    if (record->slot >= 0)
        qs_put(line, ", \"slot\": %" PRId64, record->slot);
    if (record->has_tactic)
        qs_put(line, ", \"tactic\": %d", record->tactic);
    if (qs_names_last_clean(record)) {
        qs_put(line, ", \"last_clean\": {\"site\": %u, \"op\": ", record->last_clean);
        qs_put_json_string(line, qs_site_op(record->last_clean)->name);
        qs_put(line, "}");
    }
    if (record->suspect.label.name) {
        qs_put(line, ", \"suspect\": {");
        put_operand(&record->suspect, line);
        qs_put(line, "}");
    }
    qs_put(line, "}\n");
}
