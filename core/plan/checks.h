/* What the host file of a check is given, and what it must define besides its wording. */
#pragma once

#include "core/plan/job_plan.h"

/* A check's planner returns QS_CHECKED if it has added the check, and QS_NOTHING_TO_SCAN if the
 * check does not apply to the call. Any other outcome counts as a skip, which the summary shows. */
#define QS_CHECK(id, name, level, planned, runs)                                                   \
    QS_IF_PLANNED(                                                                                 \
        runs, enum qs_outcome qs_##name##_plan(const struct qs_call *call, struct qs_plan *plan);)
#include "device/protocol/checks.def"

/* Decides whether a call's KV scales are checked, and against what. */
struct qs_kv_factors qs_plan_kv_scales(const struct qs_call *call,
                                       const struct qs_primary_operands *primary);

/* Runs the planners for this level, and for this side of the op. */
void qs_plan_checks(const struct qs_call *call, struct qs_plan *plan);

/* Slots for the op's results, which are added once it has run. */
static inline int qs_slots_for_results(const struct qs_call *call)
{
    return call->expects_results ? 2 : 0;
}

/* Copies a check's arguments into the job's next slots, and leaves at least `reserved` slots free.
 * A negative number lets it take so many spare ones. `subject` gives the first slot its label and
 * shape, or is null. Returns that slot, or -1. */
int qs_plan_args(struct qs_plan *plan, const struct qs_operand *subject, const void *args,
                 size_t size, int reserved);

/* Adds a check on the arguments in slot `args`. Returns its number, or -1 if either had no room. A
 * check that runs in the scan has no blocks. */
int qs_plan_check(struct qs_plan *plan, enum qs_check check, int args, enum qs_phase phase,
                  uint64_t blocks);

/* Adds a check that recomputes samples of `output` after the op. The rest is as above. */
enum qs_outcome qs_plan_recomputation(struct qs_plan *plan, enum qs_check check,
                                      const struct qs_call_operand *output, const void *args,
                                      size_t size, int reserved, uint64_t blocks);

/* Of the outcomes for two parts of a call, the one that speaks for both. */
enum qs_outcome qs_graver_outcome(enum qs_outcome one, enum qs_outcome other);

/* In calls that the host has made. */
struct qs_check_count {
    uint64_t planned, skipped;
};

extern const char *const qs_check_names[QS_CHECK_COUNT];

void qs_count_planned(enum qs_check check, enum qs_outcome outcome);
struct qs_check_count qs_check_count_of(enum qs_check check);
void qs_check_counts_forget(void);
