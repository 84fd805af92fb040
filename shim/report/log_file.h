/* The process's JSON Lines file. What cannot be written is kept and tried again. The reporter's
 * lock guards all of this. */
#pragma once

#include <stdbool.h>

#include "base/line.h"

/* Creates the file in `folder`, and the folder too. Until then, lines go nowhere. */
void qs_log_open(const char *folder, const char *host, const char *run_id);

/* Null until the file exists. */
const char *qs_log_path(void);

void qs_log_append(const struct qs_line *line);

/* Tries again. Returns whether all lines are in the file. */
bool qs_log_catch_up(void);

/* Lines for which there was no room to wait. */
uint64_t qs_log_lines_lost(void);

void qs_log_forget(void);
