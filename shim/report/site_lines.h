/* The log's `site` and `name` lines. The reporter's lock guards all of this. */
#pragma once

#include "base/line.h"
#include "core/sites/locations.h"

/* Writes what is new. At exit, a name that is still pending is given as it stands. */
void qs_log_sites(bool at_exit);

/* For a site whose finding was printed too early: the terminal gets its name too. */
void qs_owe_name(uint32_t site);

/* Such as "model.layers.1.mlp, expert 5", "before model.layers.2.qkv" or "site 3". */
void qs_put_location(struct qs_line *line, uint32_t site, const struct qs_location *location);

/* The fields that are known, each after a comma. */
void qs_put_location_json(struct qs_line *line, const struct qs_location *location);

void qs_site_lines_forget(void);
