/* A site's location as text and as JSON, and the heading that says where a finding is. */
#pragma once

#include "base/line.h"
#include "core/sites/locations.h"

/* Such as "model.layers.1.mlp, expert 5", "before model.layers.2.qkv" or "site 3". */
void qs_put_location(struct qs_line *line, uint32_t site, const struct qs_location *location);

/* The fields that are known at a site's first call, and those that the search for names adds. */
void qs_put_place_json(struct qs_line *line, const struct qs_location *location);
void qs_put_name_json(struct qs_line *line, const struct qs_location *location);

struct qs_heading {
    const char *severity, *kind;
    const char *op;      /* may be empty */
    const char *process; /* such as "ranks 0-3"; empty for a finding in a checkpoint */
    struct qs_location location;
    int64_t site, run; /* negative if not known */
    bool in_graph, has_tactic;
    int tactic;
};

/* Such as "ERROR nan in gemm, model.layers.3.mlp (rank 1, run 4)", with its line end. */
void qs_put_heading(struct qs_line *line, const struct qs_heading *heading);
