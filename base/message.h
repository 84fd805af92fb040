/* Writing to standard error and to files, from inside another program. */
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "base/line.h"

/* One line on standard error, all of it escaped. */
__attribute__((format(printf, 1, 2))) void qs_say(const char *format, ...);

void qs_write_text(const struct qs_line *line);

/* With its parents. Gives its absolute path, since the host may change directory. */
bool qs_make_folder(const char *folder, char absolute[PATH_MAX]);

/* The host has put another file in standard error's place, on purpose. */
void qs_adopt_standard_error(void);

/* Neither a reader that has gone away nor a limit on the size of files raises a signal. The first
 * returns how many bytes were written. */
size_t qs_write_some(int file, const void *bytes, size_t size);
bool qs_write_all(int file, const void *bytes, size_t size);
