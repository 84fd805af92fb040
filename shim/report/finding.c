/* The wording of a finding: what happened first, what to try last. */
#include "report/finding.h"

#include <inttypes.h>
#include <unistd.h>

#include "state/sites.h"

struct kind {
    const char *name;
    bool in_scales;
    enum qs_class found;
    const char *values_are;
};

static const struct kind kinds[] = {
#define QS_FINDING(id, name, in_scales, found, values_are) {name, in_scales, found, values_are},
#include "findings.def"
#undef QS_FINDING
};

static const char *const verdict_names[] = {
    [QS_ARRIVED] = "arrived", [QS_CREATED] = "created", [QS_ERASED] = "erased"};

static const struct kind *kind_of(const struct qs_record *record)
{
    const struct kind *kind = kinds;
    while (kind->in_scales != qs_is_scale(record->label.role) || kind->found != record->found)
        kind++;
    return kind;
}

static void put_first(const struct qs_record *record, struct qs_line *line)
{
    uint64_t index[QS_MAX_RANK];
    uint64_t rest = record->first;
    for (int axis = record->rank - 1; axis >= 0; axis--) {
        index[axis] = rest % record->shape[axis];
        rest /= record->shape[axis];
    }
    qs_put(line, "[");
    qs_put_numbers(line, index, record->rank, ", ");
    qs_put(line, "]");
}

static bool is_weight(const struct qs_record *record)
{
    return record->label.role == QS_WEIGHT || record->label.role == QS_WEIGHT_SCALE;
}

static bool names_last_clean(const struct qs_record *record)
{
    return record->verdict != QS_CREATED && !is_weight(record) && record->last_clean != QS_NO_SITE;
}

static void put_weight_advice(const struct qs_record *record, struct qs_line *line)
{
    if (record->was_clean)
        qs_put(line, "  It was clean on earlier runs, so something rewrote it.\n"
                     "  Next: check the last weight update, and what else writes near it.\n");
    else
        qs_put(line, "  No run has seen it clean.\n"
                     "  Next: check the checkpoint, and the code that loads or requantizes it.\n");
}

static void put_arrival_advice(const struct qs_record *record, struct qs_line *line)
{
    qs_put(line, "  It was bad when it arrived, so this op is not the cause.");
    if (record->verdict == QS_ERASED)
        qs_put(line, " The op turned it into finite codes, which hide it from here on.");
    if (!names_last_clean(record)) {
        qs_put(line, "\n  Next: look at what produces this operand.\n");
        return;
    }
    qs_put(line, "\n  Next: look at what ran since ");
    qs_put_text(line, qs_site_op(record->last_clean)->name);
    qs_put(line, " at site %u, the last op checked clean.\n", record->last_clean);
}

void qs_finding_text(const struct qs_record *record, struct qs_line *line)
{
    const struct kind *kind = kind_of(record);
    const char *role = qs_role_names[record->label.role];
    qs_put(line, "[quantsan] ERROR %s in ", kind->name);
    qs_put_text(line, qs_site_op(record->site)->name);
    qs_put(line, ", site %u (pid %d, run %" PRIu64 "%s)\n  %s", record->site, getpid(), record->run,
           record->in_graph ? ", graph replay" : "", role);
    if (strcmp(role, record->label.name) != 0) {
        qs_put(line, " `");
        qs_put_text(line, record->label.name);
        qs_put(line, "`");
    }
    qs_put(line, " (%s, ", qs_formats[record->label.format].name);
    qs_put_numbers(line, record->shape, record->rank, " x ");
    qs_put(line, "): %" PRIu64 " %s%s %s, first at ", record->count,
           kind->in_scales ? "scale" : "value", record->count == 1 ? " is" : "s are",
           record->label.format == QS_E8M0 ? "0xFF (NaN)" : kind->values_are);
    put_first(record, line);
    qs_put(line, "\n");

    if (is_weight(record))
        put_weight_advice(record, line);
    else if (record->verdict == QS_CREATED)
        qs_put(line,
               "  Every operand that was checked going in is finite, so it arose in this op.\n"
               "  Next: look for an overflow (a scale too large for the output type), then "
               "try another kernel.\n");
    else
        put_arrival_advice(record, line);
}

void qs_finding_json(const struct qs_record *record, struct qs_line *line)
{
    if (record->follows)
        qs_put(line, "{\"type\": \"consequence\", \"follows\": %u", record->follows);
    else
        qs_put(line, "{\"type\": \"finding\", \"severity\": \"error\"");
    qs_put(line, ", \"kind\": \"%s\", \"op\": ", kind_of(record)->name);
    qs_put_json_string(line, qs_site_op(record->site)->name);
    qs_put(line, ", \"role\": \"%s\", \"operand\": ", qs_role_names[record->label.role]);
    qs_put_json_string(line, record->label.name);
    qs_put(line, ", \"format\": \"%s\", \"shape\": [", qs_formats[record->label.format].name);
    qs_put_numbers(line, record->shape, record->rank, ", ");
    qs_put(line, "], \"count\": %" PRIu64 ", \"first\": ", record->count);
    put_first(record, line);
    qs_put(line, ", \"site\": %u, \"run\": %" PRIu64 ", \"in_graph\": %s, \"verdict\": \"%s\"",
           record->site, record->run, record->in_graph ? "true" : "false",
           verdict_names[record->verdict]);
    if (names_last_clean(record)) {
        qs_put(line, ", \"last_clean\": {\"site\": %u, \"op\": ", record->last_clean);
        qs_put_json_string(line, qs_site_op(record->last_clean)->name);
        qs_put(line, "}");
    }
    qs_put(line, "}\n");
}
