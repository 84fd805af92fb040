/* Every op that a hook has seen, with how its calls ended. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/call/op_names.h"

enum qs_outcome {
#define QS_OUTCOME(id, name, meaning) QS_##id,
#include "core/call/outcomes.def"
    QS_OUTCOME_COUNT
};

extern const struct qs_outcome_words {
    const char *name, *meaning;
} qs_outcomes[QS_OUTCOME_COUNT];

enum qs_op_kind {
#define QS_OP_KIND(id, name, vital) QS_OP_##id,
#include "core/call/op_kinds.def"
    QS_OP_KIND_COUNT
};

extern const char *const qs_op_kind_names[QS_OP_KIND_COUNT];

enum { QS_MAX_OPS = 1024, QS_MAX_OP_NAME = 128 };

struct qs_op {
    char name[QS_MAX_OP_NAME];
    enum qs_op_kind kind;
    _Atomic enum qs_op_work work;
    atomic_bool is_low_precision; /* by its name or its rule, whatever a call passes */
    _Atomic uint64_t calls[QS_OUTCOME_COUNT];
};

/* The same op for the same name, for the life of the process. A long name is cut, and ops past the
 * limit share one entry. */
struct qs_op *qs_op_named(const char *name, enum qs_op_kind kind);

/* For a function or a kernel that no rule names. Null if it computes nothing. */
struct qs_op *qs_op_with_no_rule(const char *module, const char *function);

/* Whether a call that ends in this way leaves a gap in the verdict, if it runs while armed. An op
 * `matters` if it may be a low-precision GEMM, MoE op, KV write or attention. */
bool qs_is_gap(enum qs_outcome why, bool matters);

void qs_coverage_count(struct qs_op *op, enum qs_outcome outcome);

/* Needs no lock: ops are only ever appended. */
const struct qs_op *qs_coverage_ops(int *count);

void qs_coverage_forget(void);
