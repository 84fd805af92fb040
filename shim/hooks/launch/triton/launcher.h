/* What Triton's launcher was called with, as it was noted just before the launch. */
#pragma once

#include "shim/hooks/launch/arguments.h"
#include "shim/hooks/launch/driver_routes.h"

extern struct qs_routes qs_get_function_routes, qs_get_context_routes;

/* As qs_triton_call_read, but -1 if this thread's latest note is not of `function`. A note serves
 * one launch. */
int qs_triton_launcher_take(CUfunction function, struct qs_launch_values *values);
