/* A sharding: which part of a target a site holds, and where in the site's rows it lies. */
#pragma once

#include "cli/compare/record.h"
#include "cli/compare/target.h"

/* A rank's part of one projection. Its inputs start the site's, and any more are padding. */
struct qs_slice {
    int projection;
    uint64_t first_output, outputs, first_input, inputs;
    uint64_t position, stride; /* of its outputs among the site's */
};

struct qs_sharding {
    enum qs_sharding_role {
        QS_HOLDS_SHARDS, /* a dense layer, or the first half of an expert */
        QS_HOLDS_DOWN,
        QS_HOLDS_KEYS, /* MLA's W_UK: each head's key rows of kv_b_proj, transposed */
        QS_HOLDS_VALUES,
    } role;
    struct qs_slice slices[QS_MAX_SHARDS];
    int slice_count;
    struct qs_slice down; /* for a whole MLP */
    int ways, way;        /* of tensor parallelism */
    uint64_t head_rows;   /* for MLA: each head's slice is this much further on */
    int first_expert, expert_step;
    uint64_t padding;
    int doubt; /* the lower, the more usual */
};

struct qs_shardings {
    QS_LIST(struct qs_sharding) list;
};

/* Every sharding that the shapes allow, the likeliest first. The caller frees the list. */
struct qs_shardings qs_list_shardings(struct qs_target *target, const struct qs_sampled_site *site);

/* The number in the target of an expert of the site's stack. */
int qs_placed_expert(const struct qs_target *target, const struct qs_sampled_site *site,
                     const struct qs_sharding *sharding, int local);

static inline bool qs_holds_heads(const struct qs_sharding *sharding)
{
    return sharding->role >= QS_HOLDS_KEYS;
}
