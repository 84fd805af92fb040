/* Reads the control file: words, obeyed in order each time that the file is written. */
#include "shim/report/control.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/message.h"
#include "base/words.h"
#include "core/arming.h"
#include "shim/per_process.h"
#include "shim/report/log_file.h"
#include "shim/report/summary.h"

enum { MAX_BYTES = 4096 };

static const struct {
    const char *word;
    void (*obey)(void);
} commands[] = {{"arm", qs_arm}, {"disarm", qs_disarm}, {"reset", qs_reset}};

enum { COMMAND_COUNT = sizeof commands / sizeof *commands };

static QS_PER_PROCESS char path[PATH_MAX], refresh_path[PATH_MAX];
static QS_PER_PROCESS struct stat seen, refresh_seen;
static QS_PER_PROCESS bool was_refused;
static struct timespec process_start;

/* The kernel stamps files with the coarse clock, so the same one is read here. */
__attribute__((constructor)) static void note_process_start(void)
{
    clock_gettime(CLOCK_REALTIME_COARSE, &process_start);
}

static double seconds_between(struct timespec from, struct timespec to)
{
    return (double)(to.tv_sec - from.tv_sec) + (double)(to.tv_nsec - from.tv_nsec) / 1e9;
}

static void obey(const char *word, int line_number)
{
    int i = 0;
    while (i < COMMAND_COUNT && strcasecmp(word, commands[i].word) != 0)
        i++;
    if (i == COMMAND_COUNT) {
        qs_say("%.400s:%d: unknown command '%.60s'. Allowed: arm, disarm, reset.", path,
               line_number, word);
        return;
    }
    commands[i].obey();
    char buffer[128];
    struct qs_line line = QS_LINE(buffer);
    qs_put_json_type(&line, "control");
    qs_put_json_field(&line, "command", commands[i].word);
    qs_put_json_integer(&line, "obeyed", (int64_t)++qs_summary.obeyed);
    qs_put_json_time(&line, "time", qs_unix_ms());
    qs_put_json_end(&line);
    qs_log_append(&line);
}

/* Returns why the file is not obeyed, or null. `file` becomes the status of the file that was read,
 * which a rename may have put in the place of the one that it described. */
static const char *read_commands(struct stat *file, char text[MAX_BYTES + 1])
{
    if (!S_ISREG(file->st_mode))
        return "it is not a plain file";
    ssize_t size = -1;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor >= 0) {
        size = read(descriptor, text, MAX_BYTES);
        if (fstat(descriptor, file) != 0)
            size = -1;
        close(descriptor);
    }
    if ((file->st_uid != geteuid() && file->st_uid != 0) || file->st_mode & (S_IWGRP | S_IWOTH))
        return "it must belong to this user or root, and be writable by its owner alone (chmod "
               "go-w)";
    if (file->st_size > MAX_BYTES)
        return "it is over the limit of 4096 bytes";
    if (size < 0)
        return "it cannot be read";
    text[size] = '\0';
    return memchr(text, '\0', size) ? "it is UTF-16 or binary; save it as UTF-8" : NULL;
}

/* The ctime is no sign of a write: a rename changes that of the file that it replaces, while the
 * path still leads there. */
static bool was_written(const struct stat *before, const struct stat *now)
{
    return now->st_ino != before->st_ino || now->st_size != before->st_size ||
           seconds_between(before->st_mtim, now->st_mtim) != 0;
}

bool qs_control_wants_summary(void)
{
    struct stat now;
    if (!path[0] || stat(refresh_path, &now) != 0 || !was_written(&refresh_seen, &now))
        return false;
    refresh_seen = now;
    return true;
}

/* A refused file is read again once it has other permissions. */
static bool is_due(const struct stat *file)
{
    /* A control file left by an earlier run must not arm this one during its warm-up. */
    if (seconds_between(process_start, file->st_mtim) < 0)
        return false;
    return was_written(&seen, file) ||
           (was_refused && (file->st_mode != seen.st_mode || file->st_uid != seen.st_uid ||
                            file->st_gid != seen.st_gid));
}

bool qs_control_poll(void)
{
    const char *log = qs_log_path();
    if (log && !path[0]) {
        int folder_length = (int)(strrchr(log, '/') - log);
        snprintf(path, sizeof path, "%.*s/control", folder_length, log);
        snprintf(refresh_path, sizeof refresh_path, "%.*s/refresh", folder_length, log);
        qs_control_wants_summary();
    }
    struct stat found;
    if (!path[0] || stat(path, &found) != 0 || !is_due(&found))
        return false;

    char text[MAX_BYTES + 1];
    struct stat file = found;
    const char *problem = read_commands(&file, text);
    /* The next poll reads a file that was written or replaced during this one. */
    if (was_written(&found, &file))
        return false;
    seen = file;
    was_refused = problem;
    if (problem) {
        qs_say("%.400s is not obeyed: %s.", path, problem);
        return false;
    }
    struct qs_words words;
    for (qs_words_open(&words, text); qs_words_next(&words);)
        for (int i = 0; i < words.count && i < QS_MAX_WORDS; i++)
            obey(words.word[i], words.line);
    return true;
}
