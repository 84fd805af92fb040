/* The report on a terminal. The strings that reach this file are escaped already. */
#include <stdlib.h>

#include "cli/render/render.h"

enum { WIDEST_PADDING = 100 };

void qs_print_paragraph(FILE *stream, json_t *lines)
{
    QS_FOR_ITEMS (lines, i, line)
        fprintf(stream, "%s%s\n", i ? "  " : "[quantsan] ", json_string_value(line));
    json_decref(lines);
}

static void print_table(FILE *stream, json_t *table)
{
    size_t count = json_array_size(json_array_get(table, 0));
    QS_AUTO size_t *widths = qs_need(calloc(count + 1, sizeof *widths));
    QS_FOR_ITEMS (table, i, row)
        QS_FOR_ITEMS (row, column, cell)
            if (json_string_length(cell) > widths[column] &&
                json_string_length(cell) <= WIDEST_PADDING)
                widths[column] = json_string_length(cell);
    QS_FOR_ITEMS (table, i, row)
        QS_FOR_ITEMS (row, column, cell)
            fprintf(stream, column + 1 < count ? "%-*s  " : "%-*s\n",
                    column + 1 < count ? (int)widths[column] : 0, json_string_value(cell));
    json_decref(table);
}

/* A healthy server has a note at each site that padding reaches, so only each zone's first is
 * printed. */
static bool is_routine(const struct qs_fault *fault, json_t *zones)
{
    if (fault->severity != QS_SEVERITY_NOTE)
        return fault->severity == QS_SEVERITY_SUPPRESSED;
    json_auto_t *line = json_loads(fault->line, JSON_ALLOW_NUL, NULL);
    const char *zone = qs_text_of(line, "zone");
    bool routine = *zone && strcmp(zone, "live") != 0 && json_object_get(zones, zone);
    json_object_set(zones, zone, json_true());
    return routine;
}

bool qs_print_fault(FILE *stream, const struct qs_report *report, int fault, json_t *zones)
{
    if (is_routine(&report->faults.at[fault], zones))
        return false;
    qs_print_paragraph(stream, qs_word_fault(report, fault));
    return true;
}

void qs_render_text(FILE *stream, const struct qs_report *report)
{
    json_auto_t *zones = json_object();
    print_table(stream, qs_table_of(report->layers));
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
}

void qs_render_status(FILE *stream, const struct qs_report *report)
{
    print_table(stream, qs_process_table(report));
    for (int i = 0; i < report->listed.count; i++) {
        if (report->faults.at[report->listed.at[i]].severity > QS_SEVERITY_WARNING)
            break;
        json_auto_t *lines = qs_word_fault(report, report->listed.at[i]);
        fprintf(stream, "[quantsan] %s\n", json_string_value(json_array_get(lines, 0)));
    }
    qs_print_paragraph(stream, qs_word_summary(report));
}
