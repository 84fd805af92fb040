/* The lines of `quantsan explain --json`, for a terminal. */
#pragma once

#include <jansson.h>

void qs_print_explanation(const json_t *lines);
