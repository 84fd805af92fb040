/* A prediction: what the checkpoint says that a site's rows should have given. */
#pragma once

#include "cli/compare/judge.h"
#include "cli/compare/mistake.h"
#include "cli/compare/sharding.h"

struct qs_prediction {
    const struct qs_sampled_site *site;
    const struct qs_recorded_row *rows;
    int row_count;
    struct qs_sharding sharding;
    const int
        *placement;  /* each local expert's number in the target; null leaves it to the sharding */
    int only_expert; /* if not 0, one more than the number that stands for every expert */
    struct qs_mistake mistake;
    uint64_t window; /* if not 0, only this many outputs of each shard */

    /* The results. A row whose prediction is not finite has no segment. */
    const char *problem; /* why there are none, as a clause */
    QS_LIST(struct qs_segment) segments;
    bool is_changed; /* by a mistake in scales */
};
