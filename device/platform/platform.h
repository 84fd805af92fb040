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

#ifdef __CUDACC__
#include "device/platform/platform_cuda.h"
#else
#include "device/platform/platform_host.h"
#endif

/* QS_SHARED is for memory that another block, another stream or the reporter may have written.
 *
 * QS_COPY_SHARED is for a struct that the reporter may be reading. The other copy is for a struct
 * whose first word is being polled, and is zero in the source. A GPU may store that zero. In C that
 * would be a data race. */
#ifdef __CUDACC__
#define QS_SHARED(lvalue) (*(volatile __typeof__(lvalue) *)&(lvalue))
#define QS_COPY_SHARED(to, from) (*(to) = *(from))
#define QS_COPY_BUT_FIRST_WORD QS_COPY_SHARED
#else
#define QS_SHARED(lvalue) (*(__typeof__(lvalue) _Atomic *)&(lvalue))
#define QS_COPY_SHARED(to, from) qs_copy_shared(to, from, sizeof *(to))
#define QS_COPY_BUT_FIRST_WORD(to, from)                                                           \
    memcpy((char *)(to) + 4, (const char *)(from) + 4, sizeof *(to)-4)
#endif
