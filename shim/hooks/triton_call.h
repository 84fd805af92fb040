/* The arguments of the Python call that is launching a Triton kernel. */
#pragma once

#include "hooks/launch_values.h"

/* Reads the names and values of those that the entry point's rules name, and gives their count, or
 * -1 if no such call is launching `function`. The tensors' shapes and strides are left in the
 * geometries, in order. */
int qs_triton_call_read(const struct qs_entry_point *entry_point, CUfunction function,
                        struct qs_launch_values *values);
