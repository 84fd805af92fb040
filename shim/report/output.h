/* Where lines go: standard error, and the process's JSON Lines file. */
#pragma once

#include <stdbool.h>

#include "report/line.h"

/* One line on standard error, all of it escaped. */
__attribute__((format(printf, 1, 2))) void qs_say(const char *format, ...);

void qs_write_text(const struct qs_line *line);

/* Creates this process's file in `folder`, and the folder too. Returns the file's path, or null
 * after a message. The reporter's lock guards these three. */
const char *qs_log_create(const char *folder, const char *host);
void qs_log_append(const struct qs_line *line);
void qs_log_forget(void);
