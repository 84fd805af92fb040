/* inotify tells of each new log, and a pidfd of its process's end. */
#include "endings.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/inotify.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "merge/model.h"

/* proc(5) numbers the fields of /proc/PID/stat from 1, and the name is the second. */
enum { EXIT_CODE_FIELD = 52 };

struct ending {
    int pid, descriptor;
    int order, signal; /* 0 if not known */
};

struct qs_endings {
    int events, new_logs, ended;
    QS_LIST(struct ending) processes;
};

static void watch(struct qs_endings *endings, int descriptor, int number)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = number};
    epoll_ctl(endings->events, EPOLL_CTL_ADD, descriptor, &event);
}

struct qs_endings *qs_endings_watch(const char *folder)
{
    struct qs_endings *endings = qs_need(calloc(1, sizeof *endings));
    endings->events = epoll_create1(EPOLL_CLOEXEC);
    endings->new_logs = inotify_init1(IN_CLOEXEC | IN_NONBLOCK);
    inotify_add_watch(endings->new_logs, folder, IN_CREATE);
    watch(endings, endings->new_logs, QS_NONE);
    return endings;
}

void qs_endings_free(struct qs_endings *endings)
{
    close(endings->events);
    close(endings->new_logs);
    free(endings->processes.at);
    free(endings);
}

int qs_endings_descriptor(const struct qs_endings *endings)
{
    return endings->events;
}

static void note_new_logs(struct qs_endings *endings)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    char *prefix = qs_sprintf("quantsan-%s-", host);
    _Alignas(struct inotify_event) char events[4096];
    ssize_t size = read(endings->new_logs, events, sizeof events);
    for (const char *at = events; at < events + (size < 0 ? 0 : size);) {
        const struct inotify_event *event = (const struct inotify_event *)at;
        at += sizeof *event + event->len;
        if (!event->len || strncmp(event->name, prefix, strlen(prefix)) != 0)
            continue;
        struct ending process = {.pid = (int)strtol(event->name + strlen(prefix), NULL, 10)};
        process.descriptor = (int)syscall(SYS_pidfd_open, process.pid, 0);
        watch(endings, process.descriptor, endings->processes.count);
        QS_APPEND(endings->processes, process);
    }
    free(prefix);
}

/* It can be read until the process's parent has collected it. */
static int fatal_signal(int pid)
{
    char *path = qs_sprintf("/proc/%d/stat", pid), text[2048] = "";
    FILE *file = fopen(path, "re");
    free(path);
    if (!file)
        return 0;
    const char *at = fread(text, 1, sizeof text - 1, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    for (int field = 2; at && field < EXIT_CODE_FIELD; field++)
        at = strchr(at + 1, ' ');
    int status = at ? (int)strtol(at, NULL, 10) : 0;
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

void qs_endings_note(struct qs_endings *endings)
{
    for (struct epoll_event event; epoll_wait(endings->events, &event, 1, 0) == 1;) {
        if (event.data.fd == QS_NONE) {
            note_new_logs(endings);
            continue;
        }
        struct ending *process = &endings->processes.at[event.data.fd];
        process->signal = fatal_signal(process->pid);
        process->order = ++endings->ended;
        close(process->descriptor);
    }
}

static struct ending ending_of(const struct qs_endings *endings, const json_t *process)
{
    for (int i = endings->processes.count - 1; i >= 0; i--)
        if (endings->processes.at[i].pid == qs_id_of(process, "pid"))
            return endings->processes.at[i];
    return (struct ending){0};
}

void qs_endings_record(const struct qs_endings *endings, const struct qs_report *report)
{
    int first = INT_MAX, ranks = 0;
    size_t i;
    json_t *process;
    json_array_foreach (report->processes, i, process) {
        int order = ending_of(endings, process).order;
        if (order && qs_id_of(process, "rank") != QS_NONE) {
            first = order < first ? order : first;
            ranks++;
        }
    }
    json_array_foreach (report->processes, i, process) {
        struct ending ending = ending_of(endings, process);
        if (!ending.order || !qs_field_is(process, "state", "died") || qs_flag_of(process, "cut"))
            continue;
        FILE *log = fopen(qs_text_of(process, "file"), "r+e");
        if (!log)
            continue;
        fseek(log, 0, SEEK_END);
        fprintf(log, "{\"type\": \"end\", \"signal\": %d, \"first\": %s}\n", ending.signal,
                ending.order == first && ranks > 1 ? "true" : "false");
        fclose(log);
    }
}
