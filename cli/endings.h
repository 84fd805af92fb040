/* How the processes of a run end. When one rank is killed, its launcher kills the rest, and their
 * logs all stop short alike: only a witness can tell which went first. */
#pragma once

#include "merge/report.h"

struct qs_endings;

/* Watches each process on this host that starts a log in `folder`. What the kernel will not let it
 * watch is merely not known. */
struct qs_endings *qs_endings_watch(const char *folder);
void qs_endings_free(struct qs_endings *endings);

/* A descriptor that is readable when qs_endings_note has something to do. */
int qs_endings_descriptor(const struct qs_endings *endings);
void qs_endings_note(struct qs_endings *endings);

/* Appends an `end` line to the log of each of the report's processes that died. */
void qs_endings_record(const struct qs_endings *endings, const struct qs_report *report);
