/* Holds one scale that a run used, as its `measure` line gives it, to the checkpoint. */
#pragma once

#include "cli/checkpoint/checkpoint.h"
#include "cli/checkpoint/softmax.h"

struct qs_calibration {
    const struct qs_checkpoint *checkpoint;
    struct qs_softmax softmax;
    float factor;  /* that the engine has put on every scale */
    json_t *found; /* for each name that was looked up, its place in `members` */
    QS_LIST(struct qs_members) members;
};

/* From the least to the most grave. */
enum qs_use {
    QS_USE_UNKNOWN,
    QS_USE_NOT_NEEDED, /* the cache is 16-bit */
    QS_USE_AGREES,
    QS_USE_DIFFERS,
    QS_USE_DEFAULT,
    QS_USE_COUNT
};

struct qs_used_scale {
    enum qs_use use;
    const json_t *measure;
    const struct qs_module_tensor *scale; /* the checkpoint's, or an example */
    float used;
    bool is_named;       /* it was held to its own layer, and not to all */
    bool is_stray;       /* it has a name, which the checkpoint lacks */
    bool may_be_weights; /* the weight's scale may be the wrong factor of this product */
};

static inline bool qs_is_wrong(const struct qs_used_scale *used)
{
    return used->use > QS_USE_AGREES;
}

bool qs_is_kv_role(const json_t *line);
bool qs_is_of_16_bit_cache(const json_t *measure);

struct qs_used_scale qs_hold_to_checkpoint(struct qs_calibration *calibration,
                                           const json_t *measure);

void qs_free_calibration(struct qs_calibration *calibration);
