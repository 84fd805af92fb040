/* The arguments of the Python call that is launching a Triton kernel. */
#pragma once

#include "base/handle_map.h"
#include "shim/hooks/launch/arguments.h"
#include "shim/python/api.h"

/* Needs the GIL. Returns the function that this thread is launching, or null unless `watched` has
 * an entry point for it. Reads the names, values and count of the arguments that its rules name.
 * The tensors' shapes and strides are left in the geometries, in order. */
CUfunction qs_triton_call_read(struct qs_handle_map *watched, struct qs_launch_values *values);

/* These need the GIL. The frame may be null. A tensor that cannot be read leaves `value` as
 * it was, and may leave an exception set. */
bool qs_frame_is_named(PyObject *frame, const char *name);
PyObject *qs_locals_of(PyObject *frame);
void qs_read_python_tensor(PyObject *object, struct qs_geometry *geometry, struct qs_value *value);
