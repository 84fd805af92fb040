/* Starts the shim at the first hooked call, and again in a forked child. */
#pragma once

#include <stdbool.h>

#define QS_EXPORT __attribute__((visibility("default")))

/* False at level off. The first call reads the options and the rules. */
bool qs_process_enabled(void);
/* For a process that may never make a hooked call. The options, and any warnings about them, are
 * only read if QUANTSAN_LEVEL may be off. */
bool qs_process_is_off(void);
