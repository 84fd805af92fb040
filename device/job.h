/* One launch of the checks, complete in its kernel argument. A call takes one launch that opens it
 * by scanning what the op reads and, if outputs are checked, one that closes it. */
#pragma once

#include <stddef.h>

#include "state.h"

struct qs_operand {
    struct qs_region region;
    const float *gate; /* if set, the op reads this operand only when *gate is not zero */
    struct qs_label label;
};

/* The 16-bit masks hold one bit per operand. */
struct qs_job_header {
    struct qs_scratch *scratch;
    uint16_t scanned; /* scanned whole by this launch */
    uint16_t sampled; /* weights of which a rolling share is scanned */
    uint16_t written; /* outputs that are checked */
    uint16_t weights; /* weights and their scales */
    bool opens;
    bool in_graph, traps, quantizes;
    /* How many arrivals end the call: each block of the closing launch, and the opening launch as
     * one. Zero in an opening launch that is judged alone. */
    uint32_t closers;
    uint32_t site;
    uint32_t position; /* in the model; 0 if unknown */
    struct qs_memory *memory;
    struct qs_mailbox *mailbox;
    const uint8_t *samples[QS_WEIGHT_SAMPLES]; /* null where the op has no weight */
};

struct qs_job {
    struct qs_job_header header;
    struct qs_operand operands[QS_MAX_OPERANDS];
};

/* The kernel argument for the usual call: a launch copies all of it, used or not. */
enum { QS_SHORT_JOB_OPERANDS = 6 };
struct qs_short_job {
    struct qs_job_header header;
    struct qs_operand operands[QS_SHORT_JOB_OPERANDS];
};

#define QS_FOR_OPERANDS(index, mask)                                                               \
    for (uint32_t index = 0; (uint32_t)(mask) >> (index); (index)++)                               \
        if ((mask) >> (index)&1)
