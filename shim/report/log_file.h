/* The process's JSON Lines file. What cannot be written is kept and tried again. The reporter's
 * lock guards all of this. */
#pragma once

#include <stdbool.h>

#include "base/line.h"

/* Sets where the log goes. The file and its folder are created with the first line. Lines appended
 * before this call are dropped. */
void qs_log_open(const char *folder, const char *host, const char *run_id);

/* Null until the file exists. */
const char *qs_log_path(void);

void qs_log_append(const struct qs_line *line);

/* Retries the lines that are waiting. Returns whether all lines are now in the file. */
bool qs_log_catch_up(void);

/* Counts the lines that overflowed their buffer, or found the backlog full. */
uint64_t qs_log_lines_lost(void);
