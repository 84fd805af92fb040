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

struct qs_tensor {
    const void *data;
    enum qs_place place;
    int device;
    int dtype; /* see below. An integer may carry anything: only a rule knows */
    int element_bytes;
    int rank;
    const int64_t *shape;
    const int64_t *stride; /* in elements; null if dense */
    bool is_parameter;     /* its framework holds it as one, or it is a view of one */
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

static inline bool qs_has_format(const struct qs_tensor *tensor)
{
    return tensor->dtype != QS_NO_DTYPE && tensor->dtype < QS_INT8;
}

static inline void qs_tensor_set_dtype(struct qs_tensor *tensor, int dtype)
{
    tensor->dtype = dtype;
    tensor->element_bytes = qs_has_format(tensor)  ? (int)qs_element_bytes((enum qs_format)dtype)
                            : dtype == QS_NO_DTYPE ? 1
                                                   : 1 << (dtype - QS_INT8);
}

struct qs_value {
    enum qs_value_type type;
    bool is_integer; /* a number that was passed as one. Only TVM-FFI leaves that to the caller */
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

static inline struct qs_value qs_number(double value)
{
    return (struct qs_value){QS_VALUE_NUMBER, .number = value};
}

/* A call's arguments are a list, so one decoder serves both. */
struct qs_arguments {
    const void *items;
    int count;
    struct qs_value (*decode)(const void *items, int64_t index);
    const char *const *names; /* from a schema; null if there is none */
};
