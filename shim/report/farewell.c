/* The request is a signal to the reporter's thread alone. That thread blocks every signal, so it
 * stays pending and no handler of the host's sees it. The answer is a change of the thread's name.
 */
#include "report/farewell.h"

#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Linux never raises SIGSTKFLT. */
enum { REQUEST = SIGSTKFLT, PATIENCE_MS = 1000 };

/* The command has the same name, and would die of the signal. */
static bool is_reporter(int threads, const char *id)
{
    static const char name[] = "Name:\t" QS_REPORTER_THREAD "\n", blocked[] = "\nSigBlk:\t";
    char path[32], status[4096] = "";
    snprintf(path, sizeof path, "%.20s/status", id);
    int file = openat(threads, path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    const char *mask = read(file, status, sizeof status - 1) > 0 ? strstr(status, blocked) : NULL;
    close(file);
    return mask && strncmp(status, name, strlen(name)) == 0 &&
           strtoull(mask + strlen(blocked), NULL, 16) >> (REQUEST - 1) & 1;
}

static void ask(pid_t process, int threads, const char *id)
{
    if (!is_reporter(threads, id) || tgkill(process, (pid_t)strtol(id, NULL, 10), REQUEST) != 0)
        return;
    for (int waited = 0; waited < PATIENCE_MS && is_reporter(threads, id); waited++)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

void qs_ask_for_farewell(pid_t process)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", process);
    int threads = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (threads < 0)
        return;
    /* opendir would allocate. */
    _Alignas(struct dirent64) char entries[1024];
    for (ssize_t size; (size = getdents64(threads, entries, sizeof entries)) > 0;) {
        for (const char *at = entries; at < entries + size;) {
            const struct dirent64 *entry = (const struct dirent64 *)at;
            if (entry->d_name[0] != '.')
                ask(process, threads, entry->d_name);
            at += entry->d_reclen;
        }
    }
    close(threads);
}

bool qs_farewell_is_wanted(void)
{
    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, REQUEST) == 1;
}

void qs_farewell_is_done(void)
{
    pthread_setname_np(pthread_self(), QS_REPORTER_THREAD "-done");
}
