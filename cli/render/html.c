/* The report as one page, with no script and nothing to fetch. */
#include "cli/render/markup.h"

/* The first faults stand above the map, and a long list below it. */
enum { LEADING_FAULTS = 3 };

static const unsigned char style[] = {
#include "page_style.inc"
    0};

static void print_faults(FILE *stream, const struct qs_report *report, int first, int end)
{
    static const char *const tones[QS_SEVERITIES] = {"origin", "warning", "note", "suppressed"};
    for (int i = first; i < end && i < report->listed.count; i++) {
        int fault = report->listed.at[i];
        json_auto_t *lines = qs_word_fault(report, fault);
        fprintf(stream, "<section id=\"fault-%d\" class=\"%s\"><h3>", fault,
                tones[report->faults.at[fault].severity]);
        qs_print_markup(stream, "", json_string_value(json_array_get(lines, 0)), "</h3>");
        qs_print_markup_lines(stream, lines, 1, "<br>");
        fputs("</section>\n", stream);
    }
}

static void print_table(FILE *stream, const char *title, json_t *table)
{
    if (json_array_size(table) > 1) {
        fprintf(stream, "<h2>%s</h2>\n<div class=\"scroll\"><table>\n", title);
        QS_FOR_ITEMS (table, i, row) {
            fputs(i ? "<tr><td>" : "<tr><th>", stream);
            qs_print_markup_lines(stream, row, 0, i ? "</td><td>" : "</th><th>");
            fputs(i ? "</td></tr>\n" : "</th></tr>\n", stream);
        }
        fputs("</table></div>\n", stream);
    }
    json_decref(table);
}

static void print_verdict(FILE *stream, const struct qs_report *report, const char *heading)
{
    qs_print_markup(stream, "<h1>quantsan ", heading, "</h1>\n");
    if (report->status == QS_EXIT_CLEAN)
        fputs("<section class=\"clean\">No error was found in what was checked.</section>\n",
              stream);
    QS_FOR_ITEMS (report->problems, i, problem)
        qs_print_markup(stream, "<section class=\"warning\">", qs_text_of(problem, "text"),
                        "</section>\n");
}

void qs_render_html(FILE *stream, const struct qs_report *report)
{
    fprintf(stream,
            "<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
            "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
            "<meta http-equiv=\"Content-Security-Policy\" "
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
            "<title>quantsan report</title>\n<style>\n%s</style>\n</head>\n<body>\n",
            (const char *)style);
    json_auto_t *summary = qs_word_summary(report);
    print_verdict(stream, report, json_string_value(json_array_get(summary, 0)));
    print_faults(stream, report, 0, LEADING_FAULTS);
    qs_draw_errors(stream, report);
    qs_draw_map(stream, report);
    qs_draw_plots(stream, report);
    if (json_array_size(summary) > 1) {
        fputs("<h2>What was checked</h2>\n<p>", stream);
        qs_print_markup_lines(stream, summary, 1, "<br>\n");
        fputs("</p>\n", stream);
    }
    if (report->listed.count > LEADING_FAULTS)
        fputs("<h2>More findings</h2>\n", stream);
    print_faults(stream, report, LEADING_FAULTS, report->listed.count);
    print_table(stream, "Processes", qs_process_table(report));
    print_table(stream,
                json_array_size(report->comparisons) ? "The layers that lose most" : "Layers",
                qs_table_of(report->layers));
    fputs("<p class=\"faint\">quantsan " QS_VERSION "</p>\n</body>\n</html>\n", stream);
}
