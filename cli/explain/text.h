/* Prints the lines of `quantsan explain --json` as text. */
#pragma once

#include <jansson.h>

void qs_print_explanation(const json_t *lines);
