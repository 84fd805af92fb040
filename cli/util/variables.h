/* The shim's environment variables, as flags and as settings for another process. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "cli/util/arguments.h"

/* A flag for each variable, and then `more`, in a table that lasts as long as the process. */
const struct qs_flag *qs_variable_flags(const struct qs_flag *more);

/* An object of the variables that were given as flags or are set here, with absolute paths, and of
 * what loads `shim`. If they are for a process here, they add to this one's LD_PRELOAD, and files
 * must exist. Ends the process if a value is not valid. */
json_t *qs_variable_settings(const char *shim, bool is_for_here);
