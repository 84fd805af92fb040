/* The child stays in this process group, so it keeps the terminal, and job control needs no help.
 */
#include "cli/run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/final_flush.h"
#include "cli/run/signal_probe.h"
#include "cli/util/terminal.h"

enum { CANNOT_EXECUTE = 126, NOT_FOUND = 127, SIGNALLED = 128 };

/* `failure` is closed by a successful exec, and otherwise gets the errno. */
static pid_t start(char **argv, const sigset_t *mask)
{
    int failure[2], error;
    pid_t child = pipe2(failure, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0)
        qs_refuse("cannot start %s: %m", argv[0]);
    if (child == 0) {
        /* SIGKILL cannot be caught and sent on. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, mask, NULL);
        execvp(argv[0], argv);
        error = errno;
        _exit(write(failure[1], &error, sizeof error) < 0 ? CANNOT_EXECUTE : 0);
    }
    close(failure[1]);
    if (read(failure[0], &error, sizeof error) == sizeof error) {
        errno = error;
        qs_complain("cannot run %s: %m", argv[0]);
        exit(error == ENOENT ? NOT_FOUND : CANNOT_EXECUTE);
    }
    close(failure[0]);
    return child;
}

/* A signal to the group reaches the child by itself, and a server takes a second Ctrl-C as an order
 * to die at once. Returns whether there was a signal to take. */
static bool take_signal(int signals, pid_t child, struct qs_signal_probe_process probe,
                        struct qs_endings *endings)
{
    struct signalfd_siginfo sent;
    if (read(signals, &sent, sizeof sent) <= 0)
        return false;
    int signal = (int)sent.ssi_signo;
    if (signal == SIGCHLD)
        return true;
    if (qs_is_stop_signal(signal))
        qs_endings_note_stop(endings, signal);
    bool has_it = qs_signal_probe_got(probe, signal) && getpgid(child) == getpgrp();
    if (!child || has_it || (pid_t)sent.ssi_pid == child)
        return true;
    if (qs_is_stop_signal(signal) && qs_signal_is_fatal(child, signal))
        qs_request_final_flush(child);
    kill(child, signal);
    return true;
}

int qs_run_child(char **argv, struct qs_endings *endings)
{
    sigset_t caught, saved;
    sigfillset(&caught);
    sigdelset(&caught, SIGTSTP);
    sigdelset(&caught, SIGTTIN);
    sigdelset(&caught, SIGTTOU);
    /* Were it ignored, the child's status would be thrown away. */
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &caught, &saved);
    struct pollfd news[] = {{signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK), POLLIN, 0},
                            {qs_endings_descriptor(endings), POLLIN, 0}};
    if (news[0].fd < 0)
        qs_refuse("cannot watch for signals: %m");
    /* Workers whose parents leave stay in sight. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    struct qs_signal_probe_process probe = qs_signal_probe_start(argv);
    pid_t child = start(argv, &saved);
    int status = 0;
    do {
        poll(news, 2, -1);
        qs_endings_note(endings);
        while (take_signal(news[0].fd, child, probe, endings)) {
        }
    } while (!qs_endings_collect(endings, child, &status));
    /* What came with the child's end was meant for it, and must not cut the report off. */
    while (take_signal(news[0].fd, 0, probe, endings)) {
    }
    qs_signal_probe_stop(probe);
    close(news[0].fd);
    sigprocmask(SIG_SETMASK, &saved, NULL);
    int shell_status = WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
    return qs_endings_explain_status(endings, shell_status - SIGNALLED) ? 0 : shell_status;
}
