/* The report on a terminal. The strings that reach this file are escaped already. */
#include <stdlib.h>

#include "cli/render/render.h"

enum { WIDEST_PADDING = 100 };

void qs_print_paragraph(FILE *stream, const json_t *lines)
{
    size_t i;
    json_t *line;
    json_array_foreach (lines, i, line)
        fprintf(stream, "%s%s\n", i ? "  " : "[quantsan] ", json_string_value(line));
}

void qs_print_table(FILE *stream, const json_t *table)
{
    size_t count = json_array_size(json_array_get(table, 0)), i, column;
    size_t *widths = qs_need(calloc(count + 1, sizeof *widths));
    json_t *row, *cell;
    json_array_foreach (table, i, row)
        json_array_foreach (row, column, cell)
            if (json_string_length(cell) > widths[column] &&
                json_string_length(cell) <= WIDEST_PADDING)
                widths[column] = json_string_length(cell);
    json_array_foreach (table, i, row)
        json_array_foreach (row, column, cell)
            fprintf(stream, column + 1 < count ? "%-*s  " : "%-*s\n",
                    column + 1 < count ? (int)widths[column] : 0, json_string_value(cell));
    free(widths);
}

/* A healthy server has a note at each site that padding reaches, so only each zone's first is
 * printed. */
static bool is_routine(const struct qs_fault *fault, json_t *zones)
{
    if (fault->severity != QS_SEVERITY_NOTE)
        return fault->severity == QS_SEVERITY_SUPPRESSED;
    json_t *line = json_loads(fault->line, JSON_ALLOW_NUL, NULL);
    const char *zone = qs_text_of(line, "zone");
    bool routine = *zone && strcmp(zone, "live") != 0 && json_object_get(zones, zone);
    json_object_set(zones, zone, json_true());
    json_decref(line);
    return routine;
}

bool qs_print_fault(FILE *stream, const struct qs_report *report, int fault, json_t *zones)
{
    if (is_routine(&report->faults.at[fault], zones))
        return false;
    json_t *lines = qs_word_fault(report, fault);
    qs_print_paragraph(stream, lines);
    json_decref(lines);
    return true;
}

void qs_render_text(FILE *stream, const struct qs_report *report)
{
    json_t *layers = qs_table_of(report->layers), *zones = json_object();
    qs_print_table(stream, layers);
    int left_out = 0;
    for (int i = 0; i < report->listed.count; i++)
        left_out += !qs_print_fault(stream, report, report->listed.at[i], zones);
    json_t *summary = qs_word_summary(report);
    if (left_out)
        qs_add_words(summary,
                     "Suppressed findings and notes on padding that only --json and --html "
                     "list: %d.",
                     left_out);
    qs_print_paragraph(stream, summary);
    json_decref(summary);
    json_decref(zones);
    json_decref(layers);
}
