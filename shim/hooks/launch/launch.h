/* A kernel launch, through whichever of the driver's functions. */
#pragma once

#include <cuda.h>

struct qs_launch {
    const CUlaunchConfig *config;
    CUfunction function; /* or a CUkernel, from the runtime API */
    void **parameters, **extra;
    CUstream default_stream; /* what a null stream means */
    void *real;
    CUresult (*forward)(const struct qs_launch *launch);
};

CUresult qs_launch(const struct qs_launch *launch);
