/* Runs planter.c under the shim in a temporary folder, and collects what it wrote. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define QS_PLANTER_WORD "--as-planter"

struct qs_planter_result {
    int status;                      /* as from waitpid */
    json_t *log, *output, *messages; /* a list of lines each; those of the log are parsed */
};

struct qs_planter_result qs_run_planter(const char *place);
