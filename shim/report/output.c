/* Each line leaves in one write, past stdio, so that nothing is lost with a killed process and
 * nothing is printed twice by a forked one. */
#include "report/output.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The file is opened for each line: a host may close descriptors that it does not know, and reuse
 * their numbers. */
static char log_path[PATH_MAX];

bool qs_write_all(int file, const void *bytes, size_t size)
{
    sigset_t fatal, saved;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGPIPE);
    sigaddset(&fatal, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &fatal, &saved);
    ssize_t written = 0;
    for (size_t done = 0; done < size && written >= 0; done += written)
        written = TEMP_FAILURE_RETRY(write(file, (const char *)bytes + done, size - done));
    int error = errno;
    if (written < 0 && (error == EPIPE || error == EFBIG))
        sigtimedwait(&fatal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    errno = error;
    return written >= 0;
}

/* Once standard error is closed, its number goes to the next file that is opened. A descriptor that
 * was inherited, or put there with dup2, is never close-on-exec. */
void qs_write_text(const struct qs_line *line)
{
    if (fcntl(STDERR_FILENO, F_GETFD) == 0)
        qs_write_all(STDERR_FILENO, line->text, line->length);
}

void qs_say(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char buffer[4 * sizeof message + 16];
    struct qs_line line = QS_LINE(buffer);
    qs_put(&line, "[quantsan] ");
    qs_put_text(&line, message);
    qs_put(&line, "\n");
    qs_write_text(&line);
}

bool qs_make_folder(const char *folder, char absolute[PATH_MAX])
{
    char parent[PATH_MAX];
    for (size_t end = 1; end <= strlen(folder); end++) {
        if (folder[end] == '/' || folder[end] == '\0') {
            snprintf(parent, sizeof parent, "%.*s", (int)end, folder);
            if (mkdir(parent, 0777) != 0 && errno != EEXIST && access(parent, F_OK) != 0)
                return false;
        }
    }
    return realpath(folder, absolute) != NULL;
}

/* Process ids repeat, in containers and across exec, and an earlier log is never touched. */
static bool create_file(const char *host)
{
    size_t folder_length = strlen(log_path);
    for (int attempt = 0;; attempt++) {
        struct qs_line path = {log_path, sizeof log_path, folder_length};
        qs_put(&path, "/quantsan-%.*s-%d", (int)strcspn(host, "/"), host, getpid());
        qs_put(&path, attempt ? "-%d.jsonl" : ".jsonl", attempt);
        if (path.length + 1 == path.capacity) {
            errno = ENAMETOOLONG;
            return false;
        }
        int file = open(log_path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (file >= 0)
            return close(file) == 0;
        if (errno != EEXIST)
            return false;
    }
}

const char *qs_log_create(const char *folder, const char *host)
{
    if (qs_make_folder(folder, log_path) && create_file(host))
        return log_path;
    qs_say("QUANTSAN_LOG=%.400s is not a folder that can be written (%m). Findings go to standard "
           "error only.",
           folder);
    qs_log_forget();
    return NULL;
}

void qs_log_append(const struct qs_line *line)
{
    if (!log_path[0])
        return;
    int file = open(log_path, O_WRONLY | O_APPEND | O_CLOEXEC);
    if (file < 0 || !qs_write_all(file, line->text, line->length)) {
        qs_say("cannot write %.400s (%m). Findings go to standard error only.", log_path);
        qs_log_forget();
    }
    if (file >= 0)
        close(file);
}

void qs_log_forget(void)
{
    log_path[0] = '\0';
}
