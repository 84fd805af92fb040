/* Every op that a hook has seen, with how its calls ended. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

enum qs_outcome {
#define QS_OUTCOME(id, name, meaning) QS_##id,
#include "outcomes.def"
#undef QS_OUTCOME
    QS_OUTCOME_COUNT
};

enum qs_op_kind {
#define QS_OP_KIND(id, name, vital) QS_OP_##id,
#include "op_kinds.def"
#undef QS_OP_KIND
    QS_OP_KIND_COUNT
};

extern const char *const qs_op_kind_names[QS_OP_KIND_COUNT];

enum { QS_MAX_OPS = 1024, QS_MAX_OP_NAME = 128 };

struct qs_op {
    char name[QS_MAX_OP_NAME];
    enum qs_op_kind kind;
    _Atomic uint64_t calls[QS_OUTCOME_COUNT];
};

/* The same op for the same name, for the life of the process. A long name is cut, and ops past the
 * limit share one entry. */
struct qs_op *qs_op_named(const char *name, enum qs_op_kind kind);

void qs_coverage_count(struct qs_op *op, enum qs_outcome outcome);

/* Needs no lock: ops are only ever appended. */
const struct qs_op *qs_coverage_ops(int *count);

void qs_coverage_forget(void);
