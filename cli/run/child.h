/* Running another program in the user's place. */
#pragma once

#include "cli/run/endings.h"

/* Runs it to its end, on this terminal, and passes on the signals that are sent to this process.
 * Returns its status as a shell gives it, or 0 if such a signal stopped it. If it cannot be
 * started, ends the process with a shell's status for that. */
int qs_run_child(char **argv, struct qs_endings *endings);
