/* What differs between nvcc and the C compiler. The checks are written for a block of QS_LANES
 * lanes: on the GPU each lane is a thread, on the host one thread plays them all in turn. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { QS_LANES = 256 };

/* Sixteen bytes: the unit in which memory is loaded. */
struct qs_chunk {
    uint32_t word[4];
};

#ifdef __CUDACC__
#include "platform_cuda.h"
#else
#include "platform_host.h"
#endif

/* For memory that another block, another stream or the reporter may have written. */
#define QS_SHARED(lvalue) (*(volatile __typeof__(lvalue) *)&(lvalue))
