/* The table of ops. Names are looked up when a function is first seen, never per call. */
#include "state/coverage.h"

#include <stdio.h>
#include <string.h>

#include "process.h"

const char *const qs_op_kind_names[QS_OP_KIND_COUNT] = {
#define QS_OP_KIND(id, name, vital) name,
#include "op_kinds.def"
#undef QS_OP_KIND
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
        op_count++;
    }
    pthread_mutex_unlock(&qs_tables_lock);
    return &ops[i];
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
