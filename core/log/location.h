/* A site's location as text and as JSON. */
#pragma once

#include "base/line.h"
#include "core/sites/locations.h"

/* Such as "model.layers.1.mlp, expert 5", "before model.layers.2.qkv" or "site 3". */
void qs_put_location(struct qs_line *line, uint32_t site, const struct qs_location *location);

/* The fields that are known at a site's first call, and those that the search for names adds. */
void qs_put_place_json(struct qs_line *line, const struct qs_location *location);
void qs_put_name_json(struct qs_line *line, const struct qs_location *location);
