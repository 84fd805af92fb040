/* Picking one run's logs out of a folder that holds those of several. */
#pragma once

#include <jansson.h>

#define QS_ALL_RUNS "all"

/* Both functions take a table from qs_find_logs, and delete from it the logs that they do not pick.
 */

/* Keeps each folder's latest run, or the run `id` if that is not null, and the files that `paths`
 * names. Returns a list of the runs that were left out, each with `run_id`, `time` and `logs`. */
json_t *qs_keep_one_run(json_t *files, char *const *paths, const char *id);

/* For the command that started the run `id` at `since`, in Unix seconds. */
void qs_keep_own_run(json_t *files, const char *id, double since);
