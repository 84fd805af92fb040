/* QUANTSAN_COVERAGE: CUPTI only observes. It alone sees the kernels of a graph replay. */
#pragma once

#include <cuda.h>

/* Sees every launch of the host's, just before the driver does. The first loads CUPTI. Leaves errno
 * as it was. */
void qs_observe_launch(CUfunction function);
