/* One line of TTIR, the form in which Triton's cache keeps a kernel's source. */
#pragma once

#include <stdbool.h>

enum { QS_TTIR_NAME = 32, QS_TTIR_OPERANDS = 6 };

/* As in `%sum = arith.addi %a, %b : i32`. Names are given without their `%`. */
struct qs_ttir_line {
    char result[QS_TTIR_NAME]; /* empty if there is none */
    char op[QS_TTIR_NAME];
    const char *rest; /* all that follows the op */
    int count;
    char operands[QS_TTIR_OPERANDS][QS_TTIR_NAME]; /* every name in the rest, used or declared */
};

/* False if a name is too long, or if there are too many. */
bool qs_ttir_split(const char *text, struct qs_ttir_line *line);

/* Reads the value of an `arith.constant`: one number, or a tensor that is filled with one. */
bool qs_ttir_constant(const struct qs_ttir_line *line, double *number);
