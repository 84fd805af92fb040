/* Words locations and headings. Every string is escaped, since the command takes them from a log.
 */
#include "core/log/location.h"

#include <inttypes.h>

#include "base/json.h"

void qs_put_location(struct qs_line *line, uint32_t site, const struct qs_location *location)
{
    if (location->placed) {
        qs_put_text(line, location->placed);
        qs_put(line, " ");
    }
    if (location->layer || location->region)
        qs_put_text(line, location->layer ? location->layer : location->region);
    if (!location->layer)
        qs_put(line, "%ssite %u", location->region ? ", " : "", site);
    if (location->expert >= 0)
        qs_put(line, ", expert %" PRId64, location->expert);
}

void qs_put_place_json(struct qs_line *line, const struct qs_location *location)
{
    qs_put_json_integer(line, "position", location->position);
    qs_put_json_field(line, "region", location->region);
    qs_put_json_field(line, "caller", location->caller);
}

void qs_put_name_json(struct qs_line *line, const struct qs_location *location)
{
    qs_put_json_field(line, "layer", location->layer);
    qs_put_json_field(line, "placed", location->placed);
    if (location->expert >= 0)
        qs_put_json_integer(line, "expert", location->expert);
}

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
