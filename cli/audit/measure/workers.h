/* Work on all cores, with a progress bar if standard error is a terminal. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { QS_BUFFER_BYTES = 1 << 17 }; /* it stays in L2 between the read and the scan */

struct qs_work {
    size_t items;
    /* Returns the bytes that it covered. Each thread has a buffer of its own. */
    uint64_t (*run)(void *context, size_t item, uint8_t *buffer);
    void *context;
    uint64_t bytes; /* of all items; 0 for no bar */
};

void qs_work_through(struct qs_work work);
