/* The wording of a finding: what happened first, what to try last. */
#include <inttypes.h>
#include <unistd.h>

#include "report/finding.h"
#include "report/record.h"
#include "state/sites.h"

static void put_heading(const struct qs_record *record, struct qs_line *line)
{
    static const char *const severities[] = {
        [QS_ERROR] = "ERROR", [QS_WARNING] = "WARNING", [QS_NOTE] = "NOTE"};
    qs_put(line, "[quantsan] %s %s in ", severities[record->severity], qs_kind_of(record)->name);
    qs_put_text(line, qs_site_op(record->site)->name);
    qs_put(line, ", site %u (pid %d, run %" PRIu64 "%s", record->site, getpid(), record->run,
           record->in_graph ? ", graph replay" : "");
    if (record->has_tactic)
        qs_put(line, ", tactic %d", record->tactic);
    qs_put(line, ")\n");
}

static void put_operand(const struct qs_spot *spot, struct qs_line *line)
{
    const char *role = qs_role_names[spot->label.role];
    qs_put(line, "%s", role);
    if (strcmp(role, spot->label.name) != 0) {
        qs_put(line, " `");
        qs_put_text(line, spot->label.name);
        qs_put(line, "`");
    }
    qs_put(line, " (%s, ", qs_formats[spot->label.format].name);
    qs_put_numbers(line, spot->shape.extent, spot->shape.rank, " x ");
    qs_put(line, ")");
}

static void put_values(const struct qs_record *record, struct qs_line *line)
{
    const struct qs_finding_kind *kind = qs_kind_of(record);
    qs_put(line, "  ");
    put_operand(&record->spot, line);
    qs_put(line, ": %" PRIu64 " %s%s %s, first at ", record->count,
           kind->in_scales ? "scale" : "value", record->count == 1 ? " is" : "s are",
           record->spot.label.format == QS_E8M0 ? "0xFF (NaN)" : kind->values_are);
    qs_put_index(line, &record->spot);
    if (record->slot >= 0)
        qs_put(line, ", KV slot %" PRId64, record->slot);
    qs_put(line, "\n");
}

static void put_weight_advice(const struct qs_record *record, struct qs_line *line)
{
    if (record->loading)
        qs_put(line, "  It was bad when it was quantized, and the codes may hide that.\n"
                     "  Next: check the checkpoint, and the code that loads it.\n");
    else if (record->was_clean)
        qs_put(line, "  It was clean on earlier runs, so something rewrote it.\n"
                     "  Next: check the last weight update, and what else writes near it.\n");
    else
        qs_put(line, "  No run has seen it clean.\n"
                     "  Next: check the checkpoint, and the code that loads or requantizes it.\n");
}

static void put_creation_advice(const struct qs_record *record, struct qs_line *line)
{
    const struct qs_spot *suspect = &record->suspect;
    qs_put(line, "  All live data that was checked going in is finite, so it arose in this op.%s\n",
           record->verdict == QS_STORED ? " It is now in the KV cache." : "");
    if (!suspect->label.name) {
        qs_put(line, "  Next: look for an overflow (a scale too large for the output type), then "
                     "try another kernel.\n");
        return;
    }
    qs_put(line, "  Suspect: a non-finite value in %s of ", qs_zones[suspect->zone].phrase);
    put_operand(suspect, line);
    qs_put(line, ", at ");
    if (qs_is_outside_shape(suspect))
        qs_put(line, "byte %" PRIu64, suspect->first);
    else
        qs_put_index(line, suspect);
    qs_put(
        line,
        ".\n  Next: zero that memory before the op. If the fault goes, the kernel lets it leak.\n");
}

static void put_arrival_advice(const struct qs_record *record, struct qs_line *line)
{
    qs_put(line, "  It was bad when it arrived, so this op is not the cause.");
    if (record->verdict == QS_ERASED)
        qs_put(line, " The op turned it into finite codes, which hide it from here on.");
    if (record->verdict == QS_STORED)
        qs_put(line,
               " It is now in the KV cache, where every later step of its sequence reads it.");
    if (record->is_cache) {
        qs_put(line, "\n  Next: no checked write stored it, so look at what else writes the cache: "
                     "transfers, offloading, a write before arming.\n");
    } else if (qs_names_last_clean(record)) {
        qs_put(line, "\n  Next: look at what ran since ");
        qs_put_text(line, qs_site_op(record->last_clean)->name);
        qs_put(line, " at site %u, the last op checked clean.\n", record->last_clean);
    } else {
        qs_put(line, "\n  Next: look at what produces this operand.\n");
    }
}

static void put_advice(const struct qs_record *record, struct qs_line *line)
{
    enum qs_role role = record->spot.label.role;
    if (record->spot.zone == QS_IN_UNKNOWN_ROW)
        qs_put(line,
               "  The op could not tell live rows from padding, so the count may include both.\n");
    if (record->is_constant || qs_is_weight(role))
        put_weight_advice(record, line);
    else if (role == QS_OUTPUT || role == QS_OUTPUT_SCALE)
        put_creation_advice(record, line);
    else
        put_arrival_advice(record, line);
}

void qs_finding_text(const struct qs_record *record, struct qs_line *line)
{
    put_heading(record, line);
    put_values(record, line);
    if (record->severity == QS_NOTE)
        qs_put(line,
               "  This is in %s, and has reached no live row. No more such notes are printed.\n",
               qs_zones[record->spot.zone].phrase);
    else if (record->spot.zone == QS_IN_NULL_SLOT)
        qs_put(line, "  It goes to slot 0, which belongs to no sequence but which attention "
                     "kernels may load.\n"
                     "  Next: give dummy runs finite inputs, or a slot of -1.\n");
    else
        put_advice(record, line);
}
