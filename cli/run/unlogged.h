/* The count of a run's processes that have lines which they cannot write to a log. */
#pragma once

/* Makes the counter that base/run_id.h speaks of, and has it removed at exit. */
void qs_unlogged_open(const char *run_id);

int qs_unlogged_count(void);
