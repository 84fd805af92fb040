/* Follows a kernel's TTIR op by op, and gives each value its meaning in a quantizer. The first op
 * that has none ends the proof, so a fused norm or activation never passes. */
#include "shim/hooks/launch/inductor/quantizer.h"

#include <math.h>
#include <stdio.h>

#include "shim/hooks/launch/inductor/ttir.h"
#include "shim/rules/parser.h"

enum meaning {
    NOTHING, /* an operand that is absent, or a value that no quantizer has */
    NUMBER,
    INTEGER_PARAMETER,
    POINTER,
    /* Indices. `number` is the rows for each program, or how far the columns reach. */
    RANGE,
    ROW,
    ROW_TIMES, /* a row's number times `factor` */
    COLUMN,
    FIRST_COLUMN, /* of a loop's turn, which takes `factor` of them */
    ELEMENT,
    MASK, /* `number` has the bits below */
    ROW_ADDRESS,
    ELEMENT_ADDRESS,
    /* Comparisons, of the values `left` and `right`. */
    IS_GREATER,
    IS_LESS,
    IS_NAN,
    /* Data. In a row's amax and its scale, `number` is the epsilon. */
    SOURCE,
    MAGNITUDE, /* of the source, or the largest of some in one row */
    AMAX,
    ROW_SCALE,
    GIVEN_SCALE,
    INVERSE_SCALE,
    SCALED,
    CLAMPED_BELOW,
    CLAMPED,
    CODES,
    STORE,
};

enum { MASKS_ROWS = 1, MASKS_COLUMNS = 2, MAX_VALUES = 256 };

struct value {
    enum meaning meaning;
    double number, factor;
    int parameter;
    int id, left, right; /* a broadcast keeps the id of its value */
};

/* What several ops each say about the kernel, and must agree on. */
enum fact {
    SOURCE_POINTER,
    SCALE_POINTER,
    RESULT_POINTER,
    SCALE_ID,
    WRITES_SCALES,
    EPSILON,
    LARGEST_CODE,
    ROWS,
    ROWS_PARAMETER,
    BLOCK,
    COLUMNS,
    COLUMN_REACH,
    DATA_MASK,
    SCALE_MASK,
    FACT_COUNT
};

struct proof {
    bool is_known[FACT_COUNT], is_refuted, is_in_loop;
    double facts[FACT_COUNT];
    int count;
    char names[MAX_VALUES][QS_TTIR_NAME];
    struct value values[MAX_VALUES];
};

/* An op with the meanings of its operands. */
struct step {
    const char *op, *rest;
    struct value a, b, c;
};

static void agree(struct proof *proof, enum fact fact, double value)
{
    /* The kernel has the reciprocal of the largest code only as a float. */
    double slack = fact == LARGEST_CODE ? value * 1e-6 : 0;
    proof->is_refuted |= proof->is_known[fact] && !(fabs(proof->facts[fact] - value) <= slack);
    proof->is_known[fact] = true;
    proof->facts[fact] = value;
}

static struct value as(enum meaning meaning, struct value from)
{
    from.meaning = meaning;
    from.id = 0;
    return from;
}

static struct value with(enum meaning meaning, double number)
{
    return (struct value){meaning, .number = number};
}

static bool is(const struct step *step, const char *op, enum meaning a, enum meaning b)
{
    return step->a.meaning == a && step->b.meaning == b && strcmp(step->op, op) == 0;
}

static bool says(const struct step *step, const char *text)
{
    return strstr(step->rest, text) != NULL;
}

static struct value mask_of(struct proof *proof, const struct step *step)
{
    const struct value a = step->a, b = step->b;
    if (a.meaning == COLUMN && b.meaning == NUMBER) {
        agree(proof, COLUMNS, b.number);
        agree(proof, COLUMN_REACH, a.number);
        return with(MASK, MASKS_COLUMNS);
    }
    if (a.meaning != ROW || (b.meaning != NUMBER && b.meaning != INTEGER_PARAMETER))
        return with(NOTHING, 0);
    agree(proof, BLOCK, a.number);
    agree(proof, ROWS, b.number);
    agree(proof, ROWS_PARAMETER, b.meaning == NUMBER ? -1 : b.parameter);
    return with(MASK, MASKS_ROWS);
}

static struct value index_of(struct proof *proof, const struct step *step)
{
    const struct value a = step->a, b = step->b;
    if (is(step, "tt.get_program_id", NOTHING, NOTHING) && says(step, " x :"))
        return with(ROW, 1);
    if (is(step, "tt.make_range", NOTHING, NOTHING) && says(step, "start = 0 ") &&
        says(step, "end = "))
        return with(RANGE,
                    (double)strtol(strstr(step->rest, "end = ") + strlen("end = "), NULL, 10));
    if (is(step, "arith.muli", ROW, NUMBER))
        return (struct value){ROW_TIMES, a.number, .factor = b.number};
    if (is(step, "arith.addi", ROW_TIMES, RANGE) && a.number == 1 && a.factor == b.number)
        return with(ROW, b.number);
    if (is(step, "arith.addi", FIRST_COLUMN, COLUMN) && a.factor == b.number)
        return with(COLUMN, a.number);
    if (is(step, "arith.addi", ROW_TIMES, COLUMN)) {
        agree(proof, BLOCK, a.number);
        agree(proof, COLUMNS, a.factor);
        agree(proof, COLUMN_REACH, b.number);
        return with(ELEMENT, 0);
    }
    if (strcmp(step->op, "arith.cmpi") == 0 && says(step, " slt,"))
        return mask_of(proof, step);
    if (is(step, "arith.andi", MASK, MASK))
        return with(MASK, (int)a.number | (int)b.number);
    if (is(step, "tt.addptr", POINTER, ROW)) {
        agree(proof, BLOCK, b.number);
        return as(ROW_ADDRESS, a);
    }
    return as(is(step, "tt.addptr", POINTER, ELEMENT) ? ELEMENT_ADDRESS : NOTHING, a);
}

static bool is_address(struct value value)
{
    return value.meaning == ROW_ADDRESS || value.meaning == ELEMENT_ADDRESS;
}

/* The source and the result must be reached through the same indices, under the same mask. */
static void access_data(struct proof *proof, enum fact pointer, struct value address,
                        struct value mask)
{
    agree(proof, pointer, address.parameter);
    agree(proof, DATA_MASK, mask.number);
    if (address.meaning == ROW_ADDRESS) {
        agree(proof, COLUMNS, 1);
        agree(proof, COLUMN_REACH, 1);
    }
}

static struct value access_of(struct proof *proof, const struct step *step)
{
    const struct value a = step->a, b = step->b, c = step->c;
    if (is(step, "tt.load", POINTER, NOTHING)) {
        agree(proof, SCALE_POINTER, a.parameter);
        agree(proof, WRITES_SCALES, false);
        return with(GIVEN_SCALE, 0);
    }
    if (is_address(a) &&
        (is(step, "tt.load", a.meaning, MASK) || is(step, "tt.load", a.meaning, NOTHING))) {
        access_data(proof, SOURCE_POINTER, a, b);
        return with(SOURCE, 0);
    }
    if (c.meaning != MASK && c.meaning != NOTHING)
        return with(NOTHING, 0);
    if (is_address(a) && is(step, "tt.store", a.meaning, CODES)) {
        access_data(proof, RESULT_POINTER, a, c);
        return with(STORE, 0);
    }
    if (!is(step, "tt.store", ROW_ADDRESS, ROW_SCALE))
        return with(NOTHING, 0);
    agree(proof, SCALE_POINTER, a.parameter);
    agree(proof, WRITES_SCALES, true);
    agree(proof, SCALE_ID, b.id);
    agree(proof, SCALE_MASK, c.number);
    agree(proof, EPSILON, b.number);
    return with(STORE, 0);
}

static bool is_magnitude(struct value value)
{
    return value.meaning == MAGNITUDE || (value.meaning == NUMBER && value.number == -INFINITY);
}

static struct value scale_of(struct proof *proof, const struct step *step)
{
    const struct value a = step->a, b = step->b;
    if (is(step, "math.absf", SOURCE, NOTHING) ||
        (is(step, "arith.select", MASK, MAGNITUDE) && is_magnitude(step->c)) ||
        (is(step, "max", a.meaning, MAGNITUDE) && is_magnitude(a)))
        return with(MAGNITUDE, 0);
    /* The body of a reduction follows it, and must return a magnitude too. */
    if (is(step, "tt.reduce", MAGNITUDE, NOTHING) && says(step, "axis = 1 ") && !proof->is_in_loop)
        return with(AMAX, 0);
    if (is(step, "tt.reduce.return", MAGNITUDE, NOTHING) ||
        is(step, "scf.yield", MAGNITUDE, NOTHING))
        return a;
    if (is(step, "max", AMAX, NUMBER) && !a.number)
        return with(AMAX, b.number);
    if (is(step, "arith.mulf", AMAX, NUMBER)) {
        agree(proof, LARGEST_CODE, 1 / b.number);
        return as(ROW_SCALE, a);
    }
    if (is(step, "max", ROW_SCALE, NUMBER) && !a.number)
        return with(ROW_SCALE, b.number * proof->facts[LARGEST_CODE]);
    return with(NOTHING, 0);
}

static struct value codes_of(struct proof *proof, const struct step *step)
{
    const struct value a = step->a, b = step->b;
    bool inverts = a.meaning == NUMBER && a.number == 1;
    if (strcmp(step->op, "arith.divf") == 0 && (inverts || a.meaning == SOURCE) &&
        (b.meaning == ROW_SCALE || b.meaning == GIVEN_SCALE)) {
        agree(proof, SCALE_ID, b.id);
        return with(inverts ? INVERSE_SCALE : SCALED, 0);
    }
    if (is(step, "arith.mulf", SOURCE, INVERSE_SCALE))
        return with(SCALED, 0);
    if (is(step, "max", SCALED, NUMBER) || is(step, "min", CLAMPED_BELOW, NUMBER)) {
        agree(proof, LARGEST_CODE, a.meaning == SCALED ? -b.number : b.number);
        return with(a.meaning == SCALED ? CLAMPED_BELOW : CLAMPED, 0);
    }
    return with(is(step, "tt.fp_to_fp", CLAMPED, NOTHING) && says(step, "rtne") ? CODES : NOTHING,
                0);
}

/* Inductor writes a maximum as `a if a > b or a != a else b`, and a minimum likewise. */
static struct value comparison_of(struct proof *proof, const struct step *step)
{
    (void)proof;
    const struct value a = step->a, b = step->b;
    if (strcmp(step->op, "arith.cmpf") == 0) {
        enum meaning meaning = says(step, " ogt,")                   ? IS_GREATER
                               : says(step, " olt,")                 ? IS_LESS
                               : says(step, " une,") && a.id == b.id ? IS_NAN
                                                                     : NOTHING;
        return (struct value){meaning, .left = a.id, .right = b.id};
    }
    bool keeps_nan =
        is(step, "arith.ori", IS_GREATER, IS_NAN) || is(step, "arith.ori", IS_LESS, IS_NAN);
    return keeps_nan && a.left == b.left ? a : with(NOTHING, 0);
}

static struct value meaning_of(struct proof *proof, struct step step)
{
    static const char *const copies[] = {"tt.splat", "tt.broadcast", "tt.expand_dims", "arith.extf",
                                         "arith.extsi"};
    static const char *const commuting[] = {"arith.addi", "arith.muli", "arith.mulf"};
    static struct value (*const parts[])(struct proof *, const struct step *) = {
        index_of, access_of, scale_of, codes_of, comparison_of};
    if (strcmp(step.op, "tt.expand_dims") == 0 && says(&step, "axis = 0 "))
        return as(step.a.meaning == RANGE ? COLUMN : NOTHING, step.a);
    if (qs_index_of(step.op, copies, QS_LENGTH(copies)) >= 0)
        return step.a;
    if (strcmp(step.op, "arith.select") == 0 && step.a.left == step.b.id &&
        step.a.right == step.c.id && (step.a.meaning == IS_GREATER || step.a.meaning == IS_LESS))
        step = (struct step){step.a.meaning == IS_GREATER ? "max" : "min", "", step.b, step.c, {0}};

    int orders = qs_index_of(step.op, commuting, QS_LENGTH(commuting)) >= 0 ? 2 : 1;
    for (int order = 0; order < orders; order++) {
        for (int i = 0; i < QS_LENGTH(parts); i++) {
            struct value value = parts[i](proof, &step);
            if (value.meaning != NOTHING)
                return value;
        }
        step = (struct step){step.op, step.rest, step.b, step.a, step.c};
    }
    return with(NOTHING, 0);
}

static void define(struct proof *proof, const char *name, struct value value)
{
    proof->is_refuted |= value.meaning == NOTHING || proof->count == MAX_VALUES;
    if (proof->is_refuted || !*name)
        return;
    value.id = value.id ? value.id : proof->count + 1;
    snprintf(proof->names[proof->count], QS_TTIR_NAME, "%.*s", QS_TTIR_NAME - 1, name);
    proof->values[proof->count++] = value;
}

/* Two loops may use one name, so the latest definition counts. */
static struct value operand(struct proof *proof, const struct qs_ttir_line *line, int index)
{
    for (int i = proof->count - 1; index < line->count && i >= 0; i--)
        if (strcmp(proof->names[i], line->operands[index]) == 0)
            return proof->values[i];
    proof->is_refuted |= index < line->count;
    return with(NOTHING, 0);
}

/* As in `%most = scf.for %i = %zero to %end step %step iter_args(%so_far = %least)`. */
static void enter_loop(struct proof *proof, const struct qs_ttir_line *line)
{
    struct value start = operand(proof, line, 1), end = operand(proof, line, 2),
                 step = operand(proof, line, 3);
    proof->is_refuted |= proof->is_in_loop || start.meaning != NUMBER || start.number != 0 ||
                         end.meaning != NUMBER || step.meaning != NUMBER || !(step.number >= 1) ||
                         !(end.number >= 1 && end.number <= INT32_MAX && step.number <= INT32_MAX);
    if (proof->is_refuted)
        return;
    proof->is_in_loop = true;
    double reach = (double)qs_round_up((int64_t)end.number, (int64_t)step.number);
    define(proof, line->operands[0], (struct value){FIRST_COLUMN, reach, .factor = step.number});
    if (line->count <= 4)
        return;
    define(proof, line->operands[4],
           with(is_magnitude(operand(proof, line, 5)) ? MAGNITUDE : NOTHING, 0));
    define(proof, line->result, with(MAGNITUDE, 0));
}

static void follow(struct proof *proof, const struct qs_ttir_line *line)
{
    double number = 0;
    if (strcmp(line->op, "arith.constant") == 0) {
        bool is_number = qs_ttir_constant(line, &number);
        define(proof, line->result, with(is_number ? NUMBER : NOTHING, number));
    } else if (strcmp(line->op, "scf.for") == 0) {
        enter_loop(proof, line);
    } else if (strcmp(line->op, "^bb0") == 0) {
        for (int i = 0; i < line->count; i++)
            define(proof, line->operands[i], with(MAGNITUDE, 0));
    } else if (strcmp(line->op, "}") == 0) {
        proof->is_in_loop = false;
    } else {
        struct step step = {line->op, line->rest, operand(proof, line, 0), operand(proof, line, 1),
                            operand(proof, line, 2)};
        define(proof, line->result, meaning_of(proof, step));
    }
}

/* Returns whether it got to the end of the kernel. */
static bool follow_file(struct proof *proof, FILE *file)
{
    char *text = NULL;
    bool is_inside = false, has_returned = false;
    for (size_t size = 0;
         !proof->is_refuted && !has_returned && getdelim(&text, &size, '\n', file) > 0;) {
        struct qs_ttir_line line;
        if (!is_inside)
            is_inside = strstr(text, "tt.func public @") != NULL;
        else if (!qs_ttir_split(text, &line))
            proof->is_refuted = true;
        else if (!(has_returned = strcmp(line.op, "tt.return") == 0))
            follow(proof, &line);
    }
    free(text);
    return has_returned;
}

static bool conclude(struct proof *proof, const struct qs_kernel_parameters *parameters,
                     struct qs_inductor_quantizer *to)
{
    const double *facts = proof->facts;
    if (!proof->is_known[RESULT_POINTER] || !proof->is_known[SCALE_POINTER] ||
        !(facts[COLUMNS] >= 1 && facts[COLUMNS] <= facts[COLUMN_REACH]) ||
        !(facts[COLUMNS] <= INT32_MAX && facts[BLOCK] <= INT32_MAX && facts[ROWS] <= INT32_MAX))
        return false;
    int mask = (int)facts[DATA_MASK];
    *to = (struct qs_inductor_quantizer){.source = (int)facts[SOURCE_POINTER],
                                         .scale = (int)facts[SCALE_POINTER],
                                         .result = (int)facts[RESULT_POINTER],
                                         .writes_scales = facts[WRITES_SCALES] != 0,
                                         .epsilon = facts[EPSILON],
                                         .columns = (int64_t)facts[COLUMNS],
                                         .block = (int64_t)facts[BLOCK],
                                         .rows_parameter =
                                             mask & MASKS_ROWS ? (int)facts[ROWS_PARAMETER] : -1,
                                         .rows = mask & MASKS_ROWS ? (int64_t)facts[ROWS] : 0};
    const struct qs_kernel_parameter *parameter = parameters->parameter;
    to->rows_bytes = to->rows_parameter < 0 ? 0 : parameter[to->rows_parameter].size;
    to->source_dtype = parameter[to->source].dtype;
    to->result_dtype = parameter[to->result].dtype;
    if (to->result_dtype != QS_E4M3 && to->result_dtype != QS_E5M2)
        return false;
    agree(proof, LARGEST_CODE, qs_range_of((enum qs_format)to->result_dtype).largest);
    agree(proof, SCALE_MASK, mask & MASKS_ROWS);
    if (!(mask & MASKS_COLUMNS))
        agree(proof, COLUMNS, facts[COLUMN_REACH]);
    return !proof->is_refuted && parameter[to->scale].dtype == QS_FP32 &&
           (to->source_dtype == QS_BF16 || to->source_dtype == QS_FP16 ||
            to->source_dtype == QS_FP32);
}

bool qs_inductor_prove_quantizer(const char *cubin, const struct qs_kernel_parameters *parameters,
                                 struct qs_inductor_quantizer *quantizer)
{
    FILE *file = qs_triton_open_ttir(cubin);
    struct proof *proof = file ? calloc(1, sizeof *proof) : NULL;
    for (int i = 0; proof && i < parameters->count; i++) {
        const struct qs_kernel_parameter *parameter = &parameters->parameter[i];
        bool is_pointer = parameter->type == QS_DECLARED_TENSOR;
        if (is_pointer || parameter->type == QS_DECLARED_INT)
            define(proof, parameter->name,
                   (struct value){is_pointer ? POINTER : INTEGER_PARAMETER, .parameter = i});
    }
    bool is_proved = proof && follow_file(proof, file) && conclude(proof, parameters, quantizer);
    free(proof);
    if (file)
        fclose(file);
    return is_proved;
}
