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

struct qs_launch_values {
    struct qs_arguments arguments;
    const char *names[QS_MAX_ARGUMENTS];
    struct qs_value values[QS_MAX_ARGUMENTS];
    struct qs_geometry geometries[QS_MAX_TENSOR_LINES];
};

static inline void qs_launch_set_dtype(struct qs_tensor *tensor, int dtype)
{
    tensor->dtype = dtype == QS_NO_DTYPE ? QS_DTYPE_UNKNOWN
                    : dtype < QS_INT8    ? QS_DTYPE_FORMAT
                                         : QS_DTYPE_INTEGER;
    tensor->element_bytes = tensor->dtype == QS_DTYPE_INTEGER ? 1 << (dtype - QS_INT8) : 1;
    if (tensor->dtype == QS_DTYPE_FORMAT) {
        tensor->format = (enum qs_format)dtype;
        tensor->element_bytes = (int)qs_element_bytes(tensor->format);
    }
}

/* Until it is given a shape, a pointer is nowhere, and so cannot be scanned. */
static inline struct qs_value qs_launch_pointer(const void *data, int dtype)
{
    struct qs_value value = {data ? QS_VALUE_TENSOR : QS_VALUE_NONE,
                             .tensor = {.data = data, .place = QS_ELSEWHERE}};
    qs_launch_set_dtype(&value.tensor, dtype);
    return value;
}
