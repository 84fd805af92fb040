/* Writes a site's location as text and as JSON. */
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
