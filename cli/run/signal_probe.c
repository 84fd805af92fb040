/* The witness is a child that blocks every signal, and says whether one is pending. */
#include "cli/run/signal_probe.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/util/terminal.h"

/* A service manager signals the members of a job one by one. */
enum { PATIENCE_MS = 20 };

/* `pkill quantsan`, with or without -f, must not reach it, or the program would get nothing. */
static void take_another_name(char **argv)
{
    static const char name[] = "signal-witness";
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

struct qs_signal_probe_process qs_signal_probe_start(char **argv)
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
    return (struct qs_signal_probe_process){pid, ends[0]};
}

bool qs_signal_probe_got(struct qs_signal_probe_process probe, int signal)
{
    bool got = false;
    return send(probe.channel, &signal, sizeof signal, MSG_NOSIGNAL) == sizeof signal &&
           read(probe.channel, &got, sizeof got) == sizeof got && got;
}

void qs_signal_probe_stop(struct qs_signal_probe_process probe)
{
    close(probe.channel);
    waitpid(probe.pid, NULL, 0);
}
