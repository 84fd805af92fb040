/* A target: the linear maps in a checkpoint that an engine loads into one layer. */
#pragma once

#include "cli/checkpoint/decode/matrix.h"
#include "cli/compare/model.h"

enum { QS_MAX_PROJECTIONS = QS_MAX_SHARDS };

/* One linear map. It may be part of a matrix, as where a file holds gate and up together. */
struct qs_projection {
    const struct qs_matrix *matrix;
    const char *leaf;   /* what messages call it, such as "up_proj" */
    bool is_transposed; /* its outputs are the matrix's columns */
    uint64_t first, step, outputs, inputs;
};

struct qs_expert {
    bool is_open;
    const char *problem; /* why it cannot be used, as a clause */
    struct qs_matrix matrices[QS_MAX_PROJECTIONS];
    struct qs_projection projections[QS_MAX_PROJECTIONS];
    int count; /* of projections */
};

/* A dense layer is one expert, whose projections are its fused shards. An MoE layer's expert has
 * its gate, if any, its up and its down projection. */
struct qs_target {
    const struct qs_model *model;
    char *key;
    bool is_moe;
    int routed;      /* experts */
    bool has_shared; /* a shared expert, whose number follows theirs */
    struct qs_expert *experts;
    float *input_scales; /* see qs_static_input_scales */
};

/* The key of the target that a site's layer name stands for, or an empty one. `is_stacked` says
 * that the site's op takes a stack of matrices. */
struct qs_name qs_find_target(const struct qs_model *model, const char *layer, bool is_stacked);

/* One thread at a time may use a target. */
void qs_open_target(struct qs_target *target, const struct qs_model *model, const char *key);
void qs_close_target(struct qs_target *target);

const struct qs_expert *qs_expert_of(struct qs_target *target, int number);

/* The file's input scale for each projection of each expert, or 0 where it has none. */
const float *qs_static_input_scales(struct qs_target *target);
