/* The arguments of the Python call that is launching a Triton kernel. */
#pragma once

#include "base/handle_map.h"
#include "shim/hooks/launch/arguments.h"
#include "shim/python/api.h"

/* Needs the GIL. Returns the function that this thread is launching, or null unless `watched` has
 * an entry point for it. Reads the names, values and count of the arguments that its rules name.
 * The tensors' shapes and strides are left in the geometries, in order. */
CUfunction qs_triton_call_read(struct qs_handle_map *watched, struct qs_launch_values *values);

/* These need the GIL. The frame may be null. */
bool qs_frame_is_named(PyObject *frame, const char *name);
PyObject *qs_locals_of(PyObject *frame);

/* Takes what qs_tensor_impl_of gave. QS_VALUE_OTHER if the tensor cannot be read. */
struct qs_value qs_read_python_tensor(uintptr_t tensor_impl, struct qs_geometry *geometry);
