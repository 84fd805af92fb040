/* Lists the kernels that run, for QUANTSAN_COVERAGE. Only CUPTI sees those of a graph replay. */
#pragma once

#include <cuda.h>

/* Called just before each of the host's launches. The first call loads CUPTI. Keeps errno. */
void qs_observe_launch(CUfunction function);
