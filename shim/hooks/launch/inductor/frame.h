/* What the Python frames above a launch by Inductor's static launcher say about it. */
#pragma once

#include "shim/python/api.h"
#include "shim/rules/tensor_line.h"
#include "shim/rules/value.h"

/* A new reference to the kernel's arguments by name. Null if the launch only tunes the kernel, if
 * this thread lacks the GIL, or if the frames are not Inductor's. */
PyObject *qs_inductor_served_arguments(void);

/* Reads the tensor of this name, whose shape goes to `geometry`. */
bool qs_inductor_tensor(PyObject *arguments, const char *name, struct qs_geometry *geometry,
                        struct qs_tensor *found);
