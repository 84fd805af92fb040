/* The processes of a run that outlive its program. One that has no log yet may still start one. */
#pragma once

#include <jansson.h>

/* A list of those that could reach a hooked library, each with `pid`, `name` and `can_print`: it
 * has this process's standard error. */
json_t *qs_find_leftovers(void);
