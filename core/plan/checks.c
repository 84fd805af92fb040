/* Runs the planners of checks.def, gives them room in the job, and counts how they end. */
#include "core/plan/checks.h"

#include <stdatomic.h>

#include "core/options.h"
#include "core/plan/lower.h"

enum { BEFORE_OP = 1, AFTER_OP = 2, BOTH = 3 };

const char *const qs_check_names[QS_CHECK_COUNT] = {
#define QS_CHECK(id, name, ...) #name,
#include "device/protocol/checks.def"
};

static _Atomic uint64_t planned_calls[QS_CHECK_COUNT], skipped_calls[QS_CHECK_COUNT];

void qs_plan_checks(const struct qs_call *call, struct qs_plan *plan)
{
    int now = plan->is_after_op ? AFTER_OP : BEFORE_OP;
#define QS_CHECK(id, name, lowest, planned, runs)                                                  \
    QS_IF_PLANNED(runs, if (qs_options.level >= QS_LEVEL_##lowest && now & (planned))              \
                            qs_count_planned(QS_CHECK_##id, qs_##name##_plan(call, plan));)
#include "device/protocol/checks.def"
}

int qs_plan_args(struct qs_plan *plan, const struct qs_operand *subject, const void *args,
                 size_t size, int reserved)
{
    int first = plan->operand_count,
        slots = (int)qs_divide_up(QS_ARGS_OFFSET + size, sizeof *subject);
    if (first + slots + reserved > QS_MAX_OPERANDS)
        return -1;
    memset(&plan->job.operands[first], 0, slots * sizeof *subject);
    if (subject)
        memcpy(&plan->job.operands[first], subject, QS_ARGS_OFFSET);
    if (size)
        memcpy(qs_args_at(&plan->job, first), args, size);
    plan->operand_count += slots;
    plan->free_tallies |= ((1U << slots) - 1) << first & ((1U << QS_MAX_TALLIES) - 1);
    return first;
}

int qs_plan_check(struct qs_plan *plan, enum qs_check check, int args, enum qs_phase phase,
                  uint64_t blocks)
{
    if (args < 0 || (!plan->free_tallies && qs_plan_args(plan, NULL, NULL, 0, 0) < 0))
        return -1;
    int number = plan->free_tallies >> args & 1 ? args : __builtin_ctz(plan->free_tallies);
    plan->free_tallies &= ~(1U << number);
    plan->job.header.checks[number] = (struct qs_planned_check){check, args};
    plan->blocks[number] = blocks;
    plan->checks_in[phase] |= (blocks != 0) << number;
    return number;
}

enum qs_outcome qs_plan_recomputation(struct qs_plan *plan, enum qs_check check,
                                      const struct qs_call_operand *output, const void *args,
                                      size_t size, int reserved, uint64_t blocks)
{
    struct qs_operand subject;
    qs_lower_label(output, &subject);
    int slot = qs_plan_args(plan, &subject, args, size, reserved);
    int number = qs_plan_check(plan, check, slot, QS_POST_OP, blocks);
    if (number < 0)
        return QS_OVER_LIMIT;
    /* A sample is a long chain of loads, however little it reads. */
    plan->unbudgeted |= 1U << number;
    return QS_CHECKED;
}

enum qs_outcome qs_graver_outcome(enum qs_outcome one, enum qs_outcome other)
{
    return one == QS_NOTHING_TO_SCAN || (one == QS_CHECKED && other != QS_NOTHING_TO_SCAN) ? other
                                                                                           : one;
}

void qs_count_planned(enum qs_check check, enum qs_outcome outcome)
{
    if (outcome != QS_NOTHING_TO_SCAN)
        atomic_fetch_add_explicit(&(outcome == QS_CHECKED ? planned_calls : skipped_calls)[check],
                                  1, memory_order_relaxed);
}

struct qs_check_count qs_check_count_of(enum qs_check check)
{
    return (struct qs_check_count){planned_calls[check], skipped_calls[check]};
}

void qs_check_counts_forget(void)
{
    for (int check = 0; check < QS_CHECK_COUNT; check++)
        planned_calls[check] = skipped_calls[check] = 0;
}
