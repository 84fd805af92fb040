/* Which rank of a distributed job this process is. The reporter's lock guards all but
 * qs_rank_from_torch. */
#pragma once

#include <stdbool.h>

#include "base/line.h"

/* Reads the launchers' variables. Call it on a host thread, since getenv could otherwise race with
 * the host's setenv. */
void qs_rank_start(void);

void qs_rank_from_torch(int rank, int world_size);

/* Looks at the process's title again. Returns whether anything has changed. */
bool qs_rank_update(void);

/* Negative if it is not known. */
int qs_rank(void);

/* "rank 3", or else "pid 4242". */
void qs_put_process(struct qs_line *line);

/* Writes whichever of `rank`, `world_size` and `title` are known. */
void qs_put_rank_json(struct qs_line *line);

void qs_rank_forget(void);
