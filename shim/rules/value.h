/* The arguments of a foreign call as plain values. Hooks decode into these; rules bind them. */
#pragma once

#include <stddef.h>

#include "core/call/call.h"

enum qs_value_type {
    QS_VALUE_NONE,
    QS_VALUE_TENSOR,
    QS_VALUE_NUMBER, /* an integer, a truth value or a float: Python passes any for any */
    QS_VALUE_STRING,
    QS_VALUE_LIST,
    QS_VALUE_OTHER,
};

enum qs_place { QS_ON_HOST, QS_ON_GPU, QS_ELSEWHERE };

enum qs_dtype_class {
    QS_DTYPE_FORMAT,  /* one of formats.def */
    QS_DTYPE_INTEGER, /* may carry anything: only a rule knows */
    QS_DTYPE_UNKNOWN,
};

struct qs_tensor {
    const void *data;
    enum qs_place place;
    int device;
    enum qs_dtype_class dtype;
    enum qs_format format;
    int element_bytes;
    int rank;
    const int64_t *shape;
    const int64_t *stride; /* in elements; null if dense */
};

struct qs_value {
    enum qs_value_type type;
    union {
        struct qs_tensor tensor;
        double number;
        struct {
            const char *data; /* need not end in a null */
            size_t size;
        } string;
        struct {
            const void *items; /* in the hook's own form */
            int64_t count;
        } list;
    };
};

/* A call's arguments are a list, so one decoder serves both. */
struct qs_arguments {
    const void *items;
    int count;
    struct qs_value (*decode)(const void *items, int64_t index);
    const char *const *names; /* from a schema; null if there is none */
};
