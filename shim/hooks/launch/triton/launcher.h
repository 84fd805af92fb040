/* The Python arguments of a Triton launch, saved just before the launch. */
#pragma once

#include "shim/hooks/launch/arguments.h"
#include "shim/hooks/launch/driver_routes.h"

extern struct qs_routes qs_get_function_routes, qs_get_context_routes;

/* Gives what qs_triton_call_read saved on this thread, once. Returns the count of arguments, or -1
 * if they are not for `function`. */
int qs_triton_launcher_take(CUfunction function, struct qs_launch_values *values);
