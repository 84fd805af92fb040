/* A `tensor` line, which gives a kernel's bare pointer a shape from its other arguments. */
#pragma once

#include "shim/rules/rule.h"

enum { QS_MAX_TENSOR_LINES = 16, QS_MAX_TERMS = 6 };

/* Arguments and numbers, multiplied and divided from left to right. */
struct qs_product {
    int count;
    struct qs_term {
        struct qs_reference argument; /* or QS_NO_ARGUMENT, for `number` */
        long number;
        bool divides;
    } factors[QS_MAX_TERMS];
};

struct qs_tensor_line {
    struct qs_clause clause; /* only its target and conditions */
    int dtype;               /* as in a condition, or QS_NO_DTYPE */
    int rank;
    struct qs_product extent[QS_MAX_RANK], stride[QS_MAX_RANK]; /* a dense stride has no factors */
};

struct qs_geometry {
    int rank;
    int64_t shape[QS_MAX_RANK], stride[QS_MAX_RANK];
    int64_t span; /* in elements, from the first to past the last; 0 if there are none */
};

struct qs_parser;
struct qs_binding;

bool qs_parse_tensor_line(struct qs_parser *parser);

/* Sets the span. False if an extent or stride is negative or too large. */
bool qs_geometry_measure(struct qs_geometry *geometry);

/* False if an extent or stride is negative, too large, or no number. */
bool qs_geometry_of(const struct qs_binding *binding, const struct qs_tensor_line *line,
                    struct qs_geometry *geometry);
