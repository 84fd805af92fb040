/* What differs between nvcc and the C compiler. The checks are written for a block of QS_THREADS
 * threads. On the host, one thread does the work of each in turn. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { QS_THREADS = 256 };

/* Sixteen bytes: the unit in which memory is loaded. */
struct qs_chunk {
    uint32_t word[4];
};

/* Each platform defines these macros. QS_SHARED is for memory that another block, another stream or
 * the reporter may have written. QS_IN_BLOCK declares a local variable that the block's threads
 * share. QS_LANES is how many threads share an item, where that many are wanted.
 *
 * QS_COPY_SHARED is for a struct that the reporter may be reading. The other copy is for a struct
 * whose first word is being polled, and is zero in the source. A GPU may store that zero. In C that
 * would be a data race. */
#ifdef __CUDACC__
#include "device/platform/platform_cuda.h"
#else
#include "device/platform/platform_host.h"
#endif

QS_INLINE void qs_wait_for_block(void)
{
    (void)qs_any_in_block(false);
}

/* A barrier. Hands out work to whichever blocks ask, so that none waits and none is needed. */
QS_INLINE uint32_t qs_claim(uint32_t *claimed, uint32_t amount)
{
    return qs_from_leader(qs_leads_block() ? qs_add(claimed, amount) : 0);
}
