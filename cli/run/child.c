/* Runs the user's program and forwards signals to it. The child stays in this process group, so
 * it keeps the terminal and job control works as usual. */
#include "cli/run/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/final_flush.h"
#include "cli/util/terminal.h"

enum { CANNOT_EXECUTE = 126, NOT_FOUND = 127, SIGNALLED = 128 };

/* The kernel does not say whether a signal was sent to this process or to its whole group. The
 * probe is one more member of the group, which blocks every signal and answers whether one is
 * pending. */
struct probe {
    pid_t pid;
    int channel;
};

/* A service manager signals the members of a job one by one. */
enum { PATIENCE_MS = 20 };

/* If `pkill quantsan` also hit the probe, the signal would look group-wide and not be
 * forwarded. */
static void take_another_name(char **argv)
{
    static const char name[] = "signal-probe";
    while (argv[1])
        argv++;
    size_t room = *argv + strlen(*argv) - program_invocation_name;
    memset(program_invocation_name, 0, room);
    memcpy(program_invocation_name, name, strnlen(name, room));
    prctl(PR_SET_NAME, name);
}

__attribute__((noreturn)) static void answer_questions(int channel)
{
    for (int signal; read(channel, &signal, sizeof signal) == sizeof signal;) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, signal);
        bool got = sigtimedwait(&one, NULL, &(struct timespec){0, PATIENCE_MS * 1000000L}) > 0;
        send(channel, &got, sizeof got, MSG_NOSIGNAL);
    }
    _exit(0);
}

/* Signals must be blocked. `argv` is the tail of this process's own arguments. */
static struct probe start_probe(char **argv)
{
    int ends[2];
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    if (pid < 0)
        qs_refuse("cannot watch for signals: %m");
    close(ends[pid != 0]);
    if (pid == 0) {
        take_another_name(argv);
        answer_questions(ends[1]);
    }
    return (struct probe){pid, ends[0]};
}

/* Asking consumes the probe's copy of the signal, so each signal is asked about once. */
static bool probe_got(struct probe probe, int signal)
{
    bool got = false;
    return send(probe.channel, &signal, sizeof signal, MSG_NOSIGNAL) == sizeof signal &&
           read(probe.channel, &got, sizeof got) == sizeof got && got;
}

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

/* Forwards one signal, unless it went to the whole group: the child has it already, and a
 * server exits at once on a second Ctrl-C. Returns whether a signal was pending. */
static bool take_signal(int signals, pid_t child, struct probe probe, struct qs_endings *endings)
{
    struct signalfd_siginfo sent;
    if (read(signals, &sent, sizeof sent) <= 0)
        return false;
    int signal = (int)sent.ssi_signo;
    if (signal == SIGCHLD)
        return true;
    if (qs_is_stop_signal(signal))
        qs_endings_note_stop(endings, signal);
    bool has_it = probe_got(probe, signal) && getpgid(child) == getpgrp();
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
    /* If SIGCHLD were ignored, the kernel would discard the child's status. */
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &caught, &saved);
    struct pollfd news[] = {{signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK), POLLIN, 0},
                            {qs_endings_descriptor(endings), POLLIN, 0}};
    if (news[0].fd < 0)
        qs_refuse("cannot watch for signals: %m");
    /* Orphaned workers become children of this process, so their exits can be seen. */
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    struct probe probe = start_probe(argv);
    pid_t child = start(argv, &saved);
    int status = 0;
    do {
        poll(news, 2, -1);
        qs_endings_note(endings);
        while (take_signal(news[0].fd, child, probe, endings)) {
        }
    } while (!qs_endings_collect(endings, child, &status));
    /* Signals that arrived as the child ended were meant for it, and must not cut the report
     * off. */
    while (take_signal(news[0].fd, 0, probe, endings)) {
    }
    close(probe.channel);
    waitpid(probe.pid, NULL, 0);
    close(news[0].fd);
    sigprocmask(SIG_SETMASK, &saved, NULL);
    int shell_status = WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
    return qs_endings_explain_status(endings, shell_status - SIGNALLED) ? 0 : shell_status;
}
