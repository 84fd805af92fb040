/* Reads /proc with plain system calls. */
#include "base/process_tree.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* proc(5) numbers the fields of /proc/PID/stat from 1, and the name is the second. */
enum { STATE = 3, PARENT = 4, GROUP = 5, THREADS = 20, START_TIME = 22, EXIT_CODE = 52 };

void qs_read_proc(char *text, size_t size, const char *path, ...)
{
    char name[64];
    va_list arguments;
    va_start(arguments, path);
    vsnprintf(name, sizeof name, path, arguments);
    va_end(arguments);
    int file = open(name, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, size - 1);
    if (file >= 0)
        close(file);
    text[length < 0 ? 0 : length] = '\0';
}

bool qs_describe_process(pid_t process, struct qs_process_info *info)
{
    char text[1024];
    qs_read_proc(text, sizeof text, "/proc/%d/stat", process);
    const char *name = strchr(text, '('), *end = strrchr(text, ')');
    if (!name || !end || !end[1])
        return false;
    uint64_t fields[EXIT_CODE + 1] = {0};
    const char *at = end + 1;
    for (int field = STATE; at && field <= EXIT_CODE; field++, at = strchr(at + 1, ' '))
        fields[field] = strtoull(at, NULL, 10);
    *info = (struct qs_process_info){.state = end[2],
                                     .parent = (pid_t)fields[PARENT],
                                     .group = (pid_t)fields[GROUP],
                                     .threads = (int)fields[THREADS],
                                     .start = fields[START_TIME],
                                     .status = (int)fields[EXIT_CODE]};
    snprintf(info->name, sizeof info->name, "%.*s", (int)(end - name - 1), name + 1);
    return true;
}

bool qs_is_descendant(pid_t process, pid_t ancestor)
{
    for (struct qs_process_info info; qs_describe_process(process, &info); process = info.parent)
        if (info.parent == ancestor)
            return true;
    return false;
}

bool qs_find_pid(const char *folder, bool (*visit)(pid_t, void *), void *context)
{
    int list = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (list < 0)
        return false;
    /* opendir would allocate. */
    _Alignas(struct dirent64) char entries[1024];
    bool found = false;
    for (ssize_t size; !found && (size = getdents64(list, entries, sizeof entries)) > 0;) {
        for (const char *at = entries; !found && at < entries + size;) {
            const struct dirent64 *entry = (const struct dirent64 *)at;
            pid_t number = (pid_t)strtol(entry->d_name, NULL, 10);
            found = number > 0 && visit(number, context);
            at += entry->d_reclen;
        }
    }
    close(list);
    return found;
}
