/* Words a finding's heading. Every string is escaped, since the command takes them from a log. */
#include "core/log/heading.h"

#include <inttypes.h>

#include "core/log/location.h"

static void put_context(struct qs_line *line, const struct qs_heading *heading)
{
    qs_put(line, " (");
    qs_put_text(line, heading->process);
    if (heading->run >= 0)
        qs_put(line, ", %s %" PRId64, heading->in_graph ? "graph replay" : "run", heading->run);
    if (heading->has_tactic)
        qs_put(line, ", tactic %d", heading->tactic);
    if (!heading->location.layer && heading->location.caller) {
        qs_put(line, ", called from ");
        qs_put_text(line, heading->location.caller);
    }
    qs_put(line, ")");
}

void qs_put_heading(struct qs_line *line, const struct qs_heading *heading)
{
    qs_put(line, "%s ", heading->severity);
    qs_put_text(line, heading->kind);
    qs_put(line, " in ");
    qs_put_text(line, heading->op);
    if (heading->location.layer || heading->site >= 0) {
        qs_put(line, "%s", *heading->op ? ", " : "");
        qs_put_location(line, (uint32_t)heading->site, &heading->location);
    }
    if (*heading->process)
        put_context(line, heading);
    qs_put(line, "\n");
}
