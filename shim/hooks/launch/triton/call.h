/* The arguments of the Python call that is launching a Triton kernel. */
#pragma once

#include "shim/hooks/launch/arguments.h"
#include "shim/python/api.h"

struct qs_triton_call {
    CUfunction function;
    PyObject *arguments;
};

/* These functions need the GIL. Opening fails if this thread is not launching a Triton kernel. A
 * call that was opened must be closed. */
bool qs_triton_call_open(struct qs_triton_call *call);
void qs_triton_call_close(struct qs_triton_call *call);

/* Reads the names and values of the arguments that the entry point's rules name, and gives their
 * count. The tensors' shapes and strides are left in the geometries, in order. */
int qs_triton_call_read(const struct qs_triton_call *call, const struct qs_entry_point *entry_point,
                        struct qs_launch_values *values);
