/* Naming processes. Each result is the caller's to free. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* "rank 3 (pid 4242 on node1)", or what is known of that. */
char *qs_process_name(const json_t *process);

/* "ranks 0-2, 5", with pids for processes that have no rank. Empty if no source is a process. */
char *qs_group_name(const json_t *processes);

/* The processes' ranks, sorted, each once. */
json_t *qs_group_ranks(const json_t *processes);
void qs_print_ranks(FILE *stream, const json_t *ranks);

/* Processes with no rank come last. */
json_t *qs_sorted_by_rank(const json_t *processes);
