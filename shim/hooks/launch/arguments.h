/* A launch as the driver is given it, and its parameters as plain values. */
#pragma once

#include <cuda.h>

#include "shim/hooks/launch/kernel_form.h"

struct qs_launch {
    const CUlaunchConfig *config;
    CUfunction function; /* or a CUkernel, from the runtime API */
    void **parameters, **extra;
    CUstream default_stream; /* what a null stream means */
    void *real;
    CUresult (*forward)(const struct qs_launch *launch);
};

/* The common path of the driver's hooked launch functions. */
CUresult qs_launch(const struct qs_launch *launch);

struct qs_launch_values {
    struct qs_arguments arguments;
    const char *names[QS_MAX_ARGUMENTS];
    struct qs_value values[QS_MAX_ARGUMENTS];
    struct qs_geometry geometries[QS_MAX_TENSOR_LINES];
};

/* A pointer stays QS_ELSEWHERE, and so is never scanned, until a rule gives it a shape. */
static inline struct qs_value qs_launch_pointer(const void *data, int dtype)
{
    struct qs_value value = {data ? QS_VALUE_TENSOR : QS_VALUE_NONE,
                             .tensor = {.data = data, .place = QS_ELSEWHERE}};
    qs_tensor_set_dtype(&value.tensor, dtype);
    return value;
}
