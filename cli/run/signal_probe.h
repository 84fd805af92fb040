/* Telling a signal that was sent to this process alone from one that its whole group got. The
 * kernel does not say, so another member of the group is asked. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct qs_witness_process {
    pid_t pid;
    int channel;
};

/* Call it with the signals blocked. `argv` is the tail of this process's own arguments. */
struct qs_witness_process qs_witness_start(char **argv);

/* Ask once for each signal that this process takes. */
bool qs_witness_got(struct qs_witness_process witness, int signal);

void qs_witness_stop(struct qs_witness_process witness);
