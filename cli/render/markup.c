/* Escapes text for HTML, SVG and XML, and orders the figures' rows. XML cannot hold control
 * characters even as references, so they are spelt as on a terminal. */
#include "cli/render/markup.h"

#include <stdlib.h>

void qs_print_markup(FILE *stream, const char *text)
{
    char *escaped = qs_escaped(text);
    for (const char *at = escaped; *at; at++) {
        /* XML cannot hold U+FFFE or U+FFFF. */
        if (strncmp(at, "\xEF\xBF\xBE", 3) == 0 || strncmp(at, "\xEF\xBF\xBF", 3) == 0) {
            fputs("&#xFFFD;", stream);
            at += 2;
        } else if (strchr("<>&\"'", *at)) {
            fprintf(stream, "&#%d;", *at);
        } else {
            putc_unlocked(*at, stream);
        }
    }
    free(escaped);
}

void qs_print_markup_lines(FILE *stream, const json_t *lines, size_t first, const char *separator)
{
    for (size_t i = first; i < json_array_size(lines); i++) {
        fputs(i > first ? separator : "", stream);
        qs_print_markup(stream, json_string_value(json_array_get(lines, i)));
    }
}

static int by_order(const void *left, const void *right, void *places)
{
    int a = *(const int *)left, b = *(const int *)right;
    const struct qs_place *place = places;
    int order = qs_compare_order(place[a].order, place[b].order);
    return order ? order : strverscmp(place[a].name, place[b].name);
}

int *qs_places_in_order(const struct qs_report *report)
{
    int *numbers = qs_need(calloc(report->places.count + 1, sizeof *numbers));
    for (int i = 0; i < report->places.count; i++)
        numbers[i] = i;
    qsort_r(numbers, report->places.count, sizeof *numbers, by_order, report->places.at);
    return numbers;
}
