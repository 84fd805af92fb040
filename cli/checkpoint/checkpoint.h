/* A checkpoint: its tensors, gathered into modules, each with its method. */
#pragma once

#include "cli/checkpoint/describe/description.h"
#include "cli/checkpoint/shards.h"

enum qs_badness {
    QS_BAD_NAN,
    QS_BAD_INF,
    QS_BAD_NEGATIVE,
    QS_BAD_UNEVEN, /* not a power of two, where that is needed */
    QS_BAD_TINY,   /* zero or subnormal */
    QS_BAD_LOSSY,  /* that, over data */
    QS_BAD_SORTS
};

/* Zeros are an empty tally, and threads add to one with atomic sums and maxima. */
struct qs_flawed {
    uint64_t count, first_inverted;
};

struct qs_tensor {
    const struct qs_stored *stored;
    struct qs_shard *shard;
    struct qs_module *module;
    enum qs_slot slot;
    enum qs_format format; /* as the method reads it: bytes may be E8M0 */

    /* From the scan. */
    bool is_unread;
    struct qs_flawed flaws[QS_BAD_SORTS];
    uint64_t least_inverted, most; /* the codes of a scale's extremes, of those above zero */
    uint64_t *peaks;               /* a weight's largest code in each of `spans` equal parts */
    uint32_t spans;
};

struct qs_module {
    char *name;
    struct qs_tensor *tensors[QS_SLOT_NONE];
    struct qs_resolution described;
    struct qs_method method; /* the described one if the weight can be that, else inferred */
    unsigned listed;         /* QS_HAS bits of what the description names */
    bool is_partial;         /* some of its tensors may be in a file that was not read */
    bool is_wanted;          /* by a scan of some modules */
    size_t position;
    uint64_t tensor_count, bytes, errors, warnings;
};

struct qs_checkpoint {
    json_t *problems; /* strings: what could not be read */
    struct qs_shards shards;
    struct qs_description *description;
    struct qs_tensor *tensors;  /* in the order of their files */
    struct qs_module **modules; /* by name, with numbers in order */
    size_t tensor_count, module_count;
    json_t *by_name;
};

/* Reads headers only. Ends the process if there is nothing at `path`. */
void qs_open_checkpoint(struct qs_checkpoint *checkpoint, const char *path);
void qs_close_checkpoint(struct qs_checkpoint *checkpoint);

/* Prints its problems, and returns whether it has any. */
bool qs_complain_of_problems(const struct qs_checkpoint *checkpoint);

struct qs_module *qs_find_module(const struct qs_checkpoint *checkpoint, const char *name);

/* Adds a module that has no tensors, to see what the description makes of its name. */
void qs_suppose_module(struct qs_checkpoint *checkpoint, const char *name);

/* What an engine would take it for: the described method, or else the inferred one. */
const struct qs_method *qs_declared_method(const struct qs_module *module);

/* Whether it has a matrix for a weight, or is described as having one. Norms have not. */
bool qs_has_method(const struct qs_module *module);

/* QS_HAS bits. */
unsigned qs_slots_of(const struct qs_module *module);

static inline bool qs_holds_scales(const struct qs_tensor *tensor)
{
    return tensor->slot != QS_SLOT_WEIGHT && tensor->slot != QS_SLOT_NONE;
}
