/* The first line of a finding, as both the shim and the command print it. */
#pragma once

#include "base/line.h"
#include "core/sites/locations.h"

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
