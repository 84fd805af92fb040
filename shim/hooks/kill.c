/* A launcher stops a worker with SIGTERM and then SIGKILL, and vLLM's leaves no time between them.
 * That is an ordinary end, so the worker gets to write its last summary. SIGKILL alone stays a
 * death. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "process.h"
#include "report/farewell.h"

enum { PID_LIMIT = 1 << 22 }; /* as in proc(5) */

/* A bit per process. Untouched pages cost nothing. */
static _Atomic uint8_t told_to_stop[PID_LIMIT / 8];
static __typeof__(kill) *next_kill;

/* dlsym is not safe in a signal handler, where kill is. */
__attribute__((constructor)) static void prepare(void)
{
    next_kill = (__typeof__(kill) *)dlsym(RTLD_NEXT, "kill");
}

static void note(pid_t pid, int signal)
{
    uint8_t bit = 1U << pid % 8;
    if (signal == SIGTERM)
        told_to_stop[pid / 8] |= bit;
    if (signal == SIGKILL && atomic_fetch_and(&told_to_stop[pid / 8], ~bit) & bit)
        qs_ask_for_farewell(pid);
}

QS_EXPORT int kill(pid_t pid, int sig)
{
    int host_errno = errno;
    if (pid > 0 && pid < PID_LIMIT)
        note(pid, sig);
    errno = host_errno;
    return next_kill ? next_kill(pid, sig) : (int)syscall(SYS_kill, pid, sig);
}
