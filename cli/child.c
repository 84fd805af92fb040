/* The child stays in this process group, so it keeps the terminal, and job control needs no help.
 */
#include "child.h"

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

#include "terminal.h"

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

/* What the terminal raises reaches the child by itself, and a server takes a second Ctrl-C as an
 * order to die at once. Only a hangup goes to the session's leader alone. */
static bool is_ours_alone(const struct signalfd_siginfo *sent)
{
    return sent->ssi_code != SI_KERNEL || (sent->ssi_signo == SIGHUP && getsid(0) == getpid());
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
    pid_t child = start(argv, &saved), ended = 0;
    int status = 0;
    struct signalfd_siginfo sent;
    while (ended != child) {
        poll(news, 2, -1);
        qs_endings_note(endings);
        if (read(news[0].fd, &sent, sizeof sent) > 0 && sent.ssi_signo != SIGCHLD &&
            (pid_t)sent.ssi_pid != child && is_ours_alone(&sent))
            kill(child, (int)sent.ssi_signo);
        /* As a container's first process, this one inherits every orphan. */
        while ((ended = waitpid(-1, &status, WNOHANG)) > 0 && ended != child) {
        }
    }
    /* What came with the child's end was meant for it, and must not cut the report off. */
    while (read(news[0].fd, &sent, sizeof sent) > 0) {
    }
    close(news[0].fd);
    sigprocmask(SIG_SETMASK, &saved, NULL);
    return WIFSIGNALED(status) ? SIGNALLED + WTERMSIG(status) : WEXITSTATUS(status);
}
