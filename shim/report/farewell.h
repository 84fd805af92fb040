/* Asking another process for its last summary, since SIGKILL leaves it no time to write one. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define QS_REPORTER_THREAD "quantsan"

/* Returns once the summary is written, at once if the process has no reporter, and in any case
 * within a second. Safe in a signal handler. */
void qs_ask_for_farewell(pid_t process);

/* For the reporter's thread. */
bool qs_farewell_is_wanted(void);
void qs_farewell_is_done(void);
