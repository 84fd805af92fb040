/* Runs the user's program as a child of `quantsan run`. */
#pragma once

#include "cli/run/endings.h"

/* Runs the program to its end, forwarding signals. Returns its status as a shell gives it, or 0
 * if a forwarded signal stopped it. Exits with 126 or 127 if it cannot be started. */
int qs_run_child(char **argv, struct qs_endings *endings);
