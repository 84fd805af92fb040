/* Starts the shim at the first hooked call, and again in a forked child. */
#pragma once

#include <stdbool.h>

#define QS_EXPORT __attribute__((visibility("default")))

/* False at level off. The first call reads the options and the rules. */
bool qs_process_enabled(void);
/* For a process that may never make a hooked call: it reads no options unless the level is off. */
bool qs_process_is_off(void);
