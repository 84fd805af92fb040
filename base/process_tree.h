/* Other processes, as /proc shows them. Nothing here allocates, so a signal handler may call it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct qs_process_info {
    char name[16];
    char state; /* such as R, or Z for one that has ended */
    pid_t parent, group;
    int threads;
    uint64_t start; /* in clock ticks since boot */
    int status;     /* as wait gives it, once it has ended */
};

/* False if there is no such process. */
bool qs_describe_process(pid_t process, struct qs_process_info *info);

bool qs_is_descendant(pid_t process, pid_t ancestor);

/* Calls `visit` with each number in a folder such as /proc, until it returns true. Returns whether
 * it did. */
bool qs_find_pid(const char *folder, bool (*visit)(pid_t, void *), void *context);

/* Reads the start of a file as a string, which is empty if the file cannot be read. */
__attribute__((format(printf, 3, 4))) void qs_read_proc(char *text, size_t size, const char *path,
                                                        ...);
