/* The merged report. A command feeds it the lines of docs/log.md, one source at a time, and has it
 * written in the formats asked for:
 *
 *     struct qs_report *report = qs_report_new();
 *     struct qs_source *source = qs_source_open(report, path);
 *     qs_source_add(source, json_pack("{ss si}", "type", "start", "schema", 1));
 *     ... findings, measures, layers, and a summary with "checked" and "final": true ...
 *     qs_source_close(source);
 *     int status = qs_report_write(report, &outputs, stdout);
 *     qs_report_free(report);
 *
 * A source that is no process leaves `pid` out of its start line, and may name what its summary
 * counts: "unit": "tensors". A finding is worded by its `text`. Findings and measures need no
 * `site` if they carry `layer` and `position` themselves. A `layer` line is a row of a table, whose
 * columns are the lines' other fields in order of appearance. Lines of a type that the report does
 * not know are passed over. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "cli/util/arguments.h"

struct qs_report;
struct qs_source;

struct qs_report *qs_report_new(void);
void qs_report_free(struct qs_report *report);

/* `name` is what messages call it. */
struct qs_source *qs_source_open(struct qs_report *report, const char *name);

/* Takes over the reference to `line`. */
void qs_source_add(struct qs_source *source, json_t *line);

/* Merges the source into its report. Names may come late, so nothing is placed before this. */
void qs_source_close(struct qs_source *source);

/* As each source is closed, `see` is lent its site, finding and measure lines, with `layer`,
 * `position` and `rank` filled in where they are known. It may keep them with json_incref, and add
 * what it concludes as one more source once the others are closed. */
void qs_report_watch(struct qs_report *report, void (*see)(json_t *line, void *context),
                     void *context);

/* Text goes to `text`, or with --json, JSON Lines to standard output. Returns the exit status. */
int qs_report_write(struct qs_report *report, const struct qs_outputs *outputs, FILE *text);
