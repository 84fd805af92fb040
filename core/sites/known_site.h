/* What the host keeps for each site. All of it needs qs_tables_lock. */
#pragma once

#include "core/sites/weights.h"

/* Past this many ops in a row with no anchor, they share sites. A loop of such ops would otherwise
 * make new sites for ever. */
enum { QS_MAX_STEPS = 8 };

/* Every member is 64 bits wide, so memcmp meets no padding. */
struct qs_site_key {
    uint64_t op, device, anchor, previous_site, step, region;
    uint64_t changes_stream; /* from that of the previous site, where the model forks or joins */
    int64_t shape[QS_MAX_RANK];
};

struct qs_known_site {
    struct qs_site_key key;
    uint32_t id;
    uint32_t model; /* counts the times that sites had been forgotten */
    bool opens_pass;
    bool is_permuted;                /* seen between two ops on the rows of experts */
    uint32_t earlier_writer;         /* for a KV write: the next in its buffer's list */
    uint32_t gathers_from;           /* the KV write whose entries are copied into the op's input */
    struct qs_known_site *before;    /* what ran just before its first run */
    struct qs_known_site *after;     /* what ran just after its last run */
    struct qs_weight *weight_before; /* its first run */
    struct qs_weight *weight;        /* that its last run was given */
    uint64_t calls;
};
