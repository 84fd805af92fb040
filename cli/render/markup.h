/* Text on its way into HTML, SVG or XML. */
#pragma once

#include "cli/render/render.h"

/* Prints text, escaped for an element's content or for a quoted attribute. */
void qs_print_markup(FILE *stream, const char *text);

/* The strings of a list from `first` on, with `separator` between them. */
void qs_print_markup_lines(FILE *stream, const json_t *lines, size_t first, const char *separator);

/* The numbers of the report's places, in the model's order. The caller frees them. */
int *qs_places_in_order(const struct qs_report *report);

/* The page's figures. Each prints nothing if it has nothing to show. */
void qs_draw_map(FILE *stream, const struct qs_report *report);
void qs_draw_plots(FILE *stream, const struct qs_report *report);
