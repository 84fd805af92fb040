/* The CUDA driver, reached through dlopen so that the shim needs only glibc to load. */
#pragma once

#include <cuda.h>
#include <stdbool.h>

struct qs_driver {
#define QS_DRIVER(name) __typeof__(name) *(name);
#include "shim/exec/driver.def"
#undef QS_DRIVER
};

extern struct qs_driver qs_driver;

/* Stops checking and returns false if the driver is missing or too old. */
bool qs_driver_load(void);

bool qs_driver_succeeded(CUresult result, const char *name);

/* Stops checking only if the driver is in trouble itself. */
bool qs_driver_answered(CUresult result, const char *name);

/* Asks the driver about something of the host's, which it may refuse as invalid. */
#define QS_ASK(name, ...) qs_driver_answered(qs_driver.name(__VA_ARGS__), #name)

/* Calls the driver where failure leaves no way to go on. */
#define QS_MUST(name, ...) qs_driver_succeeded(qs_driver.name(__VA_ARGS__), #name)
