/* Finds the processes of a run that its logs do not show. */
#pragma once

#include <jansson.h>

/* Creates the count of processes that cannot write their log (see base/run_id.h), until exit.
 * */
void qs_unlogged_open(const char *run_id);

int qs_unlogged_count(void);

/* Lists the descendants that are still running and might yet make a checked call. Each has
 * `pid`, `name`, and `can_print` if it shares this process's standard error. */
json_t *qs_find_leftovers(void);
