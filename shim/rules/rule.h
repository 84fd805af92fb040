/* A rule in memory. docs/extending.md describes the text that it is parsed from. */
#pragma once

#include "shim/rules/value.h"

enum {
    QS_MAX_MATCHES = 8,
    QS_MAX_SIGNATURES = 8,
    QS_MAX_ARGUMENTS = 128,
    QS_MAX_NAMES = 160, /* distinct argument names over all of a rule's signatures */
    QS_ATTENDS_TERMS = 12,
    QS_MAX_CONDITIONS = 8,
    QS_MAX_CLAUSES = 96,
    QS_MAX_SETTINGS = 12,
    QS_MULTIPLIES_TERMS = 23,
    QS_NO_ARGUMENT = -1,
    QS_RESULTS = -2,       /* in place of an argument: the list of what the op returns */
    QS_MODULE = -3,        /* likewise, in a condition: the name of a TVM-FFI function's module */
    QS_FUNCTION_NAME = -4, /* and the name by which the rule knows the function */
    QS_WHOLE_ARGUMENT = -1,
};

enum qs_declared_type {
    QS_DECLARED_TENSOR,
    QS_DECLARED_INT,
    QS_DECLARED_BOOL,
    QS_DECLARED_FLOAT,
    QS_DECLARED_STR,
    QS_DECLARED_LIST,
    QS_DECLARED_ANY,
};

struct qs_parameter {
    uint8_t declared; /* enum qs_declared_type */
    uint8_t accepts;  /* a bit per qs_value_type */
    uint8_t name;     /* an index into the rule's names */
};

struct qs_signature {
    bool by_name_only; /* it need not list every argument, nor list them in order */
    int count;
    struct qs_parameter parameters[QS_MAX_ARGUMENTS];
};

/* An argument, or one item of a list. */
struct qs_reference {
    int name; /* or QS_NO_ARGUMENT, QS_RESULTS, QS_MODULE or QS_FUNCTION_NAME */
    int item; /* or QS_WHOLE_ARGUMENT */
};

#define QS_NO_REFERENCE ((struct qs_reference){QS_NO_ARGUMENT, QS_WHOLE_ARGUMENT})

enum qs_property {
    QS_VALUE_OF,
    QS_DTYPE_OF,
    QS_RANK_OF,
    QS_COUNT_OF,
    QS_LENGTH_OF,
    QS_ADDRESS_OF,
    QS_STRIDE_OF,
    QS_ROWS_OF,
    QS_COLUMNS_OF,
    QS_IS_ON_GPU,
    QS_IS_TRANSPOSED,
    QS_IS_PERSISTENT,
    QS_IS_NONE,
    QS_TEXT_OF
};

struct qs_condition {
    struct qs_reference subject;
    enum qs_property property;
    bool negated, at_most;
    long value;
    struct qs_reference other; /* for QS_ADDRESS_OF */
    const char *pattern;       /* for QS_TEXT_OF */
};

enum qs_action {
    QS_SCAN = 0,
    QS_IGNORE,
    QS_SKIP_CALL,
    QS_CLASSIFY_ROWS,
    QS_ATTEND,
    QS_NAME_TACTIC,
    QS_DESCRIBE_MLP,
    QS_COMPARE,
    QS_APPLY_SCALE,
    QS_MULTIPLY,
    QS_GROUP_ROWS, /* for the multiplication alone */
    QS_ACTION_COUNT
};

/* The formats that an operand can be given are those of formats.def, then these. */
enum { QS_BY_BLOCK = QS_FORMAT_COUNT, QS_OWN_FORMAT };

/* A number, or an argument that is one. */
struct qs_quantity {
    struct qs_reference argument;
    double number;
};

/* KEY=VALUE, in an `mlp` or `routes` line. */
struct qs_setting {
    int key;
    struct qs_reference argument;
    float number; /* if there is no argument; NaN for `none` */
};

/* A `quantizes` line. Its source is the clause's target. */
struct qs_quantizes {
    struct qs_reference result, scales, global;
    const char *global_label; /* as written */
    enum qs_global_form global_form;
    struct qs_quantity block, epsilon;
    int recipe; /* negative unless the quantizer is a fake one */
    bool only_deep;
};

/* A line that says what to do with arguments. Among clauses with the same action and target, the
 * first whose conditions hold applies. */
struct qs_clause {
    /* What a search of the rule reads comes first, in one cache line. */
    enum qs_action action;
    int condition_count;
    const struct qs_clause *next_with_action, *next_on_name;
    struct qs_reference target;
    const char *label; /* the target, as written */
    enum qs_role role;
    int format;
    bool or_own_format; /* `format` applies only if the tensor is passed as integers */
    struct qs_reference of;
    struct qs_reference matrices; /* has an item for each matrix that the data's rows make up */
    struct qs_reference groups, dtype_of;
    enum qs_scale_layout layout;
    long block;
    struct qs_granularity
        granularities[QS_MAX_GRANULARITIES]; /* the shapes of scale that the kernel reads */
    bool strided;                            /* the kernel follows the scale's strides */
    bool batched, is_static, is_cache, is_unscanned, is_asserted;
    long power_of_two_from; /* a generation of GPU; negative if any scale will do */
    long token_axis;        /* negative if not given */
    enum qs_row_source source;
    struct qs_reference lists[QS_MAX_ROW_LISTS];
    long padding_slot; /* negative if not given */
    long size_column;
    bool is_sampled;
    struct qs_quantity attends[QS_ATTENDS_TERMS];
    struct qs_quantizes quantizes;
    struct {
        struct qs_reference terms[QS_MULTIPLIES_TERMS];
        unsigned words; /* a bit for each term that is a word with no argument */
    } multiplies;
    struct {
        enum qs_side side;
        unsigned inverted, words; /* a bit for each of `lists`, and for each word after them */
    } applies;
    int setting_count;
    struct qs_setting settings[QS_MAX_SETTINGS];
    struct qs_condition conditions[QS_MAX_CONDITIONS];
};

enum qs_abi { QS_TVM_FFI, QS_TORCH, QS_KERNEL, QS_FUNCTION, QS_PYTHON_FUNCTION };

struct qs_match {
    enum qs_abi abi;
    const char *module, *function; /* shell patterns */
};

struct qs_rule {
    struct qs_rule *next;
    const char *name;
    enum qs_op_kind kind;
    struct qs_op *op; /* null in a rule with a `writes` line, which checks and counts nothing */
    bool has_writes_line;
    bool is_written[QS_MAX_NAMES]; /* by that line */
    bool engine, warms_up, prepares, receives;
    int match_count, signature_count, name_count, clause_count;
    struct qs_match matches[QS_MAX_MATCHES];
    struct qs_signature signatures[QS_MAX_SIGNATURES];
    const char *names[QS_MAX_NAMES];
    struct qs_clause *clauses;
    /* Lists of the clauses in their order, so that a call visits only those that it needs. The
     * second has those that scan or ignore an argument or its items, from QS_RESULTS on. */
    const struct qs_clause *first_with_action[QS_ACTION_COUNT];
    const struct qs_clause *first_on_name[QS_MAX_NAMES - QS_RESULTS];
    int tensor_line_count;
    struct qs_tensor_line *tensor_lines;
};

/* NOLINTBEGIN(bugprone-macro-parentheses): `x` is declared. */
#define QS_FOR_CLAUSES(x, rule, action)                                                            \
    for (const struct qs_clause *x = (rule)->first_with_action[action]; x; x = x->next_with_action)

/* The clauses that scan or ignore `reference`. */
#define QS_FOR_CLAUSES_ON(x, rule, reference)                                                      \
    for (const struct qs_clause *x = (rule)->first_on_name[(reference).name - QS_RESULTS]; x;      \
         x = x->next_on_name)                                                                      \
        if (x->target.item == (reference).item)
/* NOLINTEND(bugprone-macro-parentheses) */
