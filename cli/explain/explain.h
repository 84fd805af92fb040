/* What `quantsan explain` does with a dump that it has read. */
#pragma once

#include "cli/explain/saved.h"
#include "core/plan/plan.h"

struct qs_rerun {
    struct qs_plan plan;
    enum qs_outcome outcome;
    json_t *findings; /* as in a log, with one line of `text` */
};

/* Runs the checks once more, in this process. */
void qs_rerun(const struct qs_saved *saved, struct qs_rerun *rerun);

/* Whether the checks took an element of that operand, by its row-major index, for live. */
bool qs_was_counted(const struct qs_rerun *rerun, const char *name, uint64_t index);

/* Appends `block` lines, or none if the dump does not hold the finding's first element. */
void qs_add_blocks(const struct qs_saved *saved, const struct qs_rerun *rerun,
                   const json_t *finding, json_t *lines);

/* Prints the lines of `quantsan explain --json` as text. */
void qs_print_explanation(const json_t *lines);
