/* Reading the shim's logs into a report. */
#pragma once

#include "cli/merge/report.h"

/* Each path is a log, or a folder that is searched for *.jsonl; a null ends the list. Returns a
 * table of the files' sizes by name, with each file once. Ends the process if a path cannot be
 * read. */
json_t *qs_find_logs(char *const *paths);

/* What is wrong with a file becomes a problem of the report. One that has grown since it was found
 * shows that its process is running, even on another host. */
void qs_read_logs(struct qs_report *report, json_t *files);
