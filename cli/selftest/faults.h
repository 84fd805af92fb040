/* The faults that the self-test plants: one for each kind of finding that a run can make. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "cli/selftest/model.h"

struct qs_planted_fault {
    const char *kind; /* null ends the table */
    const char *what;
    unsigned ops; /* enum qs_model_op */
    void (*plant)(struct qs_model *model);
};

extern const struct qs_planted_fault qs_planted_faults[];

/* The prefix of the op names of a fault, or of its healthy twin. */
struct qs_prefix {
    char text[48];
};
struct qs_prefix qs_fault_prefix(const struct qs_planted_fault *fault, bool is_planted);

/* The preloaded process: runs each twin and each fault, and prints where. `place` is "host", "gpu"
 * or "any". Returns its exit status. */
int qs_plant_faults(const char *place);

/* The hidden argument that makes `quantsan selftest` call qs_plant_faults. */
#define QS_PLANTER_WORD "--as-planter"

struct qs_planter_result {
    int status;                      /* as from waitpid */
    json_t *log, *output, *messages; /* a list of lines each; those of the log are parsed */
};

/* Plants the faults in a child under the shim, and collects what it wrote. */
struct qs_planter_result qs_run_planter(const char *place);
