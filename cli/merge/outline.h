/* What the two ends of a log say about its process, at a cost that does not grow with the log. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

/* The fields of the start line and the rank lines, with `file`, `state`, `size` and `last_time`.
 * Null if the file does not begin with a start line. */
json_t *qs_outline_log(const char *path);

/* The state of a process whose log has no last summary. `has_grown` shows that it runs, even on
 * another host. */
const char *qs_state_of(const json_t *start, bool has_grown);

bool qs_is_on_this_host(const json_t *start);
