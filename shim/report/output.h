/* Where lines go: standard error, and the process's JSON Lines file. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "report/line.h"

/* One line on standard error, all of it escaped. */
__attribute__((format(printf, 1, 2))) void qs_say(const char *format, ...);

void qs_write_text(const struct qs_line *line);

/* With its parents. Gives its absolute path, since the host may change directory. */
bool qs_make_folder(const char *folder, char absolute[PATH_MAX]);

/* Creates this process's file in `folder`, and the folder too. Returns the file's path, or null
 * after a message. The reporter's lock guards these three. */
const char *qs_log_create(const char *folder, const char *host);
void qs_log_append(const struct qs_line *line);
void qs_log_forget(void);

/* Neither a reader that has gone away nor a limit on the size of files raises a signal. */
bool qs_write_all(int file, const void *bytes, size_t size);
