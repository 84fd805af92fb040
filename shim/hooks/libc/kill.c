/* Lets a process write its last summary before a fatal signal from its own job, which is how
 * engines stop their workers. A signal from outside the job passes no hook, so it leaves no
 * summary. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/final_flush.h"
#include "base/process_tree.h"
#include "base/run_id.h"
#include "shim/hooks/real_library.h"
#include "shim/init.h"
#include "shim/report/reporter.h"

QS_NEXT_IN_LIBC(kill)
QS_NEXT_IN_LIBC(raise)

/* When a shell script runs kill, pkill or killall, the script counts as the sender. */
static pid_t sender(void)
{
    const char *name = program_invocation_short_name;
    bool is_command =
        strcmp(name, "kill") == 0 || strcmp(name, "pkill") == 0 || strcmp(name, "killall") == 0;
    return is_command ? getppid() : getpid();
}

/* A worker whose parent has gone is adopted by `quantsan run`. */
static bool is_own_worker(pid_t process)
{
    struct qs_process_info worker, parent;
    return qs_is_descendant(process, sender()) ||
           (qs_describe_process(process, &worker) && qs_describe_process(worker.parent, &parent) &&
            qs_is_command(parent.name) && qs_is_descendant(getpid(), worker.parent));
}

static void flush_if_fatal(pid_t process, int signal)
{
    if (!qs_signal_is_fatal(process, signal))
        return;
    if (process == getpid())
        qs_reporter_expect_end();
    else if (is_own_worker(process))
        qs_request_final_flush(process);
}

struct group_signal {
    pid_t group;
    int signal;
};

static bool flush_if_member(pid_t process, void *context)
{
    const struct group_signal *sent = context;
    if (getpgid(process) == sent->group)
        flush_if_fatal(process, sent->signal);
    return false;
}

/* A handler often ends by raising its signal again. A SIGKILL to oneself counts as a crash. */
static void before_signal(pid_t pid, int signal)
{
    if (!qs_is_stop_signal(signal) || pid == -1 || (pid == getpid() && signal == SIGKILL))
        return;
    int host_errno = errno;
    if (pid > 0)
        flush_if_fatal(pid, signal);
    else
        qs_find_pid("/proc", flush_if_member,
                    &(struct group_signal){pid ? -pid : getpgrp(), signal});
    errno = host_errno;
}

QS_EXPORT int kill(pid_t pid, int sig)
{
    before_signal(pid, sig);
    return next_kill()(pid, sig);
}

QS_EXPORT int killpg(pid_t pgrp, int sig)
{
    if (pgrp >= 0)
        return kill(-pgrp, sig);
    errno = EINVAL;
    return -1;
}

QS_EXPORT int raise(int sig)
{
    before_signal(getpid(), sig);
    return next_raise()(sig);
}
