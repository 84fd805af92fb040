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

/* A dtype as rules name it: a format, or one of these. Integers of either sign share a name. */
enum {
    QS_NO_DTYPE = -1,
    QS_INT8 = QS_FORMAT_COUNT,
    QS_INT16,
    QS_INT32,
    QS_INT64,
    QS_DTYPE_NAME_COUNT
};

static inline void qs_tensor_set_dtype(struct qs_tensor *tensor, int dtype)
{
    tensor->dtype = dtype == QS_NO_DTYPE ? QS_DTYPE_UNKNOWN
                    : dtype < QS_INT8    ? QS_DTYPE_FORMAT
                                         : QS_DTYPE_INTEGER;
    tensor->element_bytes = tensor->dtype == QS_DTYPE_INTEGER ? 1 << (dtype - QS_INT8) : 1;
    if (tensor->dtype == QS_DTYPE_FORMAT) {
        tensor->format = (enum qs_format)dtype;
        tensor->element_bytes = (int)qs_element_bytes(tensor->format);
    }
}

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
