/* The Python arguments of a Triton launch, saved just before the launch. */
#pragma once

#include "shim/hooks/launch/arguments.h"
#include "shim/hooks/launch/driver_routes.h"

extern struct qs_routes qs_get_function_routes, qs_get_context_routes;

/* As qs_triton_call_read, but -1 if this thread's saved arguments are not for `function`. They can
 * be taken once. */
int qs_triton_launcher_take(CUfunction function, struct qs_launch_values *values);
