/* One run of the planter under the shim, in a folder that is gone afterwards. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#define QS_PLANTER_WORD "--as-planter"

struct qs_trial {
    int status;                      /* as from waitpid */
    json_t *log, *output, *messages; /* a list of lines each; those of the log are parsed */
};

struct qs_trial qs_run_trial(const char *place);
