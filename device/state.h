/* What the checks remember between runs, where they run. Host values freeze at graph capture, so
 * all that changes from replay to replay is here. All zeros is the initial state. */
#pragma once

#include "mailbox.h"
#include "scan.h"

enum { QS_MAX_OPERANDS = 16, QS_WEIGHT_SAMPLES = 8, QS_SITE_FAULTS = 24 };

struct qs_site_memory {
    uint64_t runs, dirty_runs, last_dirty_run, repeats;
    uint8_t samples[QS_WEIGHT_SAMPLES]; /* bytes of the weight, as of the last run */
    uint32_t origin_serial;             /* the origin under which the site last ran */
    uint32_t runs_under_origin;
    uint32_t fault_count;
    uint32_t faults[QS_SITE_FAULTS]; /* keys of what has been published */
    bool scan_whole;                 /* do not trust a sample on the next run */
    bool weight_changed;             /* since the run before this one */
    bool was_weight_origin;          /* on the run before this one */
};

/* The fault that later non-finite activations are taken to follow from. */
struct qs_origin {
    uint32_t site; /* QS_NO_SITE when there is none */
    uint32_t serial;
    uint32_t position; /* sites before this position cannot follow from it in the same pass */
    bool is_weight;
    bool fed_back; /* a site before it has been dirty since */
};

struct qs_memory {
    struct qs_origin origin;
    uint32_t last_clean;
    uint32_t published;
    uint64_t counters[QS_COUNTER_COUNT];
    struct qs_site_memory sites[QS_MAX_SITES];
};

/* Where the blocks of one call's checks meet. The last of them leaves it zeroed, so calls that are
 * ordered among themselves can share one. */
struct qs_scratch {
    uint32_t opening_ticket, closing_ticket;
    uint32_t inputs_dirty;
    uint32_t swept[QS_MAX_OPERANDS]; /* tiles of a sampled weight that some block has claimed */
    struct qs_tally tallies[QS_MAX_OPERANDS];
};
