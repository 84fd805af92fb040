/* The shared libraries that the process has loaded. */
#pragma once

#include <stdbool.h>

/* Whether one has this in its path. */
bool qs_has_library(const char *part);
