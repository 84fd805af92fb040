/* Requests a final flush from another process, and answers such requests. A request is a signal
 * sent to the reporter's thread alone. That thread blocks every signal, so the request stays
 * pending and no handler of the host's sees it. The thread answers by consuming it. */
#include "base/final_flush.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/process_tree.h"

/* Linux never raises SIGSTKFLT. */
enum { REQUEST = SIGSTKFLT, PATIENCE_MS = 1000, STATUS_BYTES = 2048 };

/* `status` is the text of /proc/PID/status. */
static bool mask_has(const char *status, const char *mask, int signal)
{
    const char *line = strstr(status, mask);
    return line && strtoull(line + strlen(mask), NULL, 16) >> (signal - 1) & 1;
}

bool qs_is_stop_signal(int signal)
{
    return signal == SIGTERM || signal == SIGKILL || signal == SIGINT || signal == SIGHUP;
}

bool qs_signal_is_fatal(pid_t process, int signal)
{
    char status[STATUS_BYTES];
    qs_read_proc(status, sizeof status, "/proc/%d/status", process);
    return !mask_has(status, "\nSigCgt:", signal) && !mask_has(status, "\nSigIgn:", signal);
}

/* The command's main thread has the same name as a reporter thread, so main threads are passed
 * over. */
static bool ask_if_reporter(pid_t thread, void *context)
{
    static const char name[] = "Name:\t" QS_REPORTER_THREAD "\n",
                      path[] = "/proc/%d/task/%d/status";
    pid_t process = *(const pid_t *)context;
    char status[STATUS_BYTES];
    qs_read_proc(status, sizeof status, path, process, thread);
    if (thread == process || strncmp(status, name, strlen(name)) != 0 ||
        !mask_has(status, "\nSigBlk:", REQUEST) || tgkill(process, thread, REQUEST) != 0)
        return false;
    for (int waited = 0; waited < PATIENCE_MS; waited++) {
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        qs_read_proc(status, sizeof status, path, process, thread);
        if (!mask_has(status, "\nSigPnd:", REQUEST))
            break;
    }
    return true;
}

void qs_request_final_flush(pid_t process)
{
    char threads[32];
    snprintf(threads, sizeof threads, "/proc/%d/task", process);
    qs_find_pid(threads, ask_if_reporter, &process);
}

bool qs_final_flush_is_wanted(void)
{
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, REQUEST) == 1;
}

void qs_final_flush_is_done(void)
{
    sigset_t request;
    sigemptyset(&request);
    sigaddset(&request, REQUEST);
    sigtimedwait(&request, NULL, &(struct timespec){0});
}
