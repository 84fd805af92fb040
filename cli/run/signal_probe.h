/* Telling a signal that was sent to this process alone from one that its whole group got. The
 * kernel does not say, so another member of the group is asked. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct qs_signal_probe_process {
    pid_t pid;
    int channel;
};

/* Call it with the signals blocked. `argv` is the tail of this process's own arguments. */
struct qs_signal_probe_process qs_signal_probe_start(char **argv);

/* Ask once for each signal that this process takes. */
bool qs_signal_probe_got(struct qs_signal_probe_process probe, int signal);

void qs_signal_probe_stop(struct qs_signal_probe_process probe);
