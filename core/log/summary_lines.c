/* Words the shared lines of a summary. Names are escaped, since the command takes them from a log.
 */
#include "core/log/summary_lines.h"

#include <inttypes.h>

void qs_put_plural(struct qs_line *line, const char *lead, uint64_t count, const char *noun)
{
    qs_put(line, "%s%" PRIu64 " %s%s", lead, count, noun, count == 1 ? "" : "s");
}

void qs_put_checked_totals(struct qs_line *line, const char *unit, uint64_t checked,
                           uint64_t unchecked)
{
    qs_put(line, "; ");
    qs_put_text(line, unit);
    qs_put(line, " checked: %" PRIu64 ", unchecked: %" PRIu64 "\n", checked, unchecked);
}

void qs_put_op_totals(struct qs_line *line, const struct qs_op_totals *op)
{
    qs_put(line, "  ");
    qs_put_text(line, op->kind);
    qs_put(line, " ");
    qs_put_text(line, op->name);
    qs_put(line, ": %" PRIu64 " checked", op->checked);
    for (int i = 0; i < op->reason_count; i++) {
        if (op->reasons[i].count) {
            qs_put(line, ", %" PRIu64 " unchecked (", op->reasons[i].count);
            qs_put_text(line, op->reasons[i].why);
            qs_put(line, ")");
        }
    }
    qs_put(line, "\n");
}

void qs_put_never_checked(struct qs_line *line, const char *const *kinds, int count)
{
    for (int i = 0; i < count; i++) {
        qs_put(line, "%s", i ? ", " : "  No call of these kinds was checked: ");
        qs_put_text(line, kinds[i]);
    }
    if (count)
        qs_put(line, ".\n");
}

void qs_put_skipped_check(struct qs_line *line, const char *check, uint64_t planned,
                          uint64_t skipped)
{
    if (!skipped)
        return;
    qs_put(line, "  Check ");
    qs_put_text(line, check);
    qs_put(line, " was skipped in %" PRIu64 " of %" PRIu64 " calls.\n", skipped, planned + skipped);
}

static void put_runs(struct qs_line *line, const char *where, uint64_t count)
{
    if (!count)
        return;
    qs_put(line, "  Non-finite values %s, counted apart", where);
    qs_put_plural(line, ": ", count, "op run");
    qs_put(line, ".\n");
}

void qs_put_counted_apart(struct qs_line *line, uint64_t unarmed, uint64_t liveness_unknown)
{
    put_runs(line, "while not armed", unarmed);
    put_runs(line, "in rows not known to be live", liveness_unknown);
}

void qs_put_suppression_hits(struct qs_line *line, int64_t line_number, const char *entry,
                             uint64_t hits)
{
    if (hits)
        qs_put(line, "  Suppressed %" PRIu64 " by line %" PRId64 ": ", hits, line_number);
    else
        qs_put(line, "  Unused suppression on line %" PRId64 ": ", line_number);
    qs_put_text(line, entry);
    qs_put(line, "\n");
}
