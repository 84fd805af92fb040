/* Asking another process for its last summary, before a signal that leaves it no time for one. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#define QS_REPORTER_THREAD "quantsan"

/* Whether a launcher would use this signal to stop a process. Other signals mean a crash, or do not
 * end the process. */
bool qs_is_stop_signal(int signal);

/* Whether the signal ends the process with no handler running. Safe in a signal handler. */
bool qs_signal_is_fatal(pid_t process, int signal);

/* Returns once the summary is written, at once if the process has no reporter, and in any case
 * within a second. Safe in a signal handler. */
void qs_request_final_flush(pid_t process);

/* For the reporter's thread. */
bool qs_final_flush_is_wanted(void);
void qs_final_flush_is_done(void);
