/* The table of ops. Names are looked up when a function is first seen, never per call. */
#include "core/call/ops.h"

#include <stdio.h>
#include <string.h>

#include "base/runtime.h"

const char *const qs_op_kind_names[QS_OP_KIND_COUNT] = {
#define QS_OP_KIND(id, name, vital) name,
#include "core/call/op_kinds.def"
};

const struct qs_outcome_words qs_outcomes[QS_OUTCOME_COUNT] = {
#define QS_OUTCOME(id, name, meaning) {name, meaning},
#include "core/call/outcomes.def"
};

static struct qs_op ops[QS_MAX_OPS];
static atomic_int op_count;

struct qs_op *qs_op_named(const char *name, enum qs_op_kind kind)
{
    pthread_mutex_lock(&qs_tables_lock);
    int i = 0;
    while (i < op_count && i < QS_MAX_OPS - 1 &&
           (ops[i].kind != kind || strncmp(ops[i].name, name, QS_MAX_OP_NAME - 1) != 0))
        i++;
    if (i == op_count) {
        bool overflows = i == QS_MAX_OPS - 1;
        snprintf(ops[i].name, QS_MAX_OP_NAME, "%s", overflows ? "(other ops)" : name);
        ops[i].kind = overflows ? QS_OP_OTHER : kind;
        bool is_main = ops[i].kind != QS_OP_OTHER && ops[i].kind != QS_OP_QUANTIZE;
        ops[i].work = overflows ? QS_WORK_UNKNOWN : is_main ? QS_WORK_MAIN : QS_WORK_MINOR;
        ops[i].is_low_precision = overflows || is_main;
        op_count++;
    }
    pthread_mutex_unlock(&qs_tables_lock);
    return &ops[i];
}

struct qs_op *qs_op_with_no_rule(const char *module, const char *function)
{
    enum qs_op_work work = qs_work_by_name(module, function);
    if (work == QS_WORK_NONE)
        return NULL;
    /* Attention modules have names of 200 letters: the function's must survive the cut. */
    enum { LONGEST_MODULE = 64 };
    char name[QS_MAX_OP_NAME];
    /* A GEMM is compiled for dozens of tile sizes, and they are one op to a user. */
    int length = snprintf(name, sizeof name, "%.*s::", LONGEST_MODULE, module);
    qs_shorten_template_name(function, name + length, sizeof name - length);
    struct qs_op *op = qs_op_named(name, QS_OP_OTHER);
    if (op == &ops[QS_MAX_OPS - 1])
        return op;
    /* Mangled names that differ only past the cut share an op, and the most important one counts.
     */
    if (op->work != QS_WORK_MAIN && (work != QS_WORK_MINOR || !op->is_low_precision))
        op->work = work;
    if (qs_name_shows_low_precision(module) || qs_name_shows_low_precision(function) ||
        (work == QS_WORK_MAIN && qs_name_shows_integer_codes(function)))
        op->is_low_precision = true;
    return op;
}

/* QS_STOPPED is no gap, because the summary reports a failure inside quantsan separately. */
bool qs_is_gap(enum qs_outcome why, bool matters)
{
    return why == QS_OVER_LIMIT ||
           (matters && why != QS_CHECKED && why != QS_NOT_QUANTIZED && why != QS_NOTHING_TO_SCAN &&
            why != QS_REJECTED && why != QS_STOPPED);
}

void qs_coverage_count(struct qs_op *op, enum qs_outcome outcome)
{
    atomic_fetch_add_explicit(&op->calls[outcome], 1, memory_order_relaxed);
}

const struct qs_op *qs_coverage_ops(int *count)
{
    *count = op_count;
    return ops;
}

void qs_coverage_forget(void)
{
    for (int i = 0; i < op_count; i++)
        for (int outcome = 0; outcome < QS_OUTCOME_COUNT; outcome++)
            ops[i].calls[outcome] = 0;
}
