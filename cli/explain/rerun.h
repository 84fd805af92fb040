/* The checks, run once more on a dump, in this process. */
#pragma once

#include "cli/explain/saved.h"
#include "core/plan/plan.h"

struct qs_rerun {
    struct qs_plan plan;
    enum qs_outcome outcome;
    json_t *findings; /* as in a log, with one line of `text` */
};

void qs_rerun(const struct qs_saved *saved, struct qs_rerun *rerun);

/* Whether the checks took an element of that operand, by its row-major index, for live. */
bool qs_was_counted(const struct qs_rerun *rerun, const char *name, uint64_t index);
