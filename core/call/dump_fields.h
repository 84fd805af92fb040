/* How a call's members are stored in a dump: one table for each JSON object. The shim writes by
 * these tables and `quantsan explain` reads by them. docs/dumps.md is the specification. */
#pragma once

#include "base/line.h"
#include "core/call/dump_format.h"

enum qs_field_type {
    QS_FIELD_FLAG, /* reads as false if absent */
    QS_FIELD_TEXT,
    QS_FIELD_REAL,
    QS_FIELD_INTEGER,
    QS_FIELD_WORD,    /* an enum, stored as words[value] */
    QS_FIELD_OPERAND, /* an index into the call's operands */
    QS_FIELD_AXIS,    /* an index into the view's axes */
    QS_FIELD_EXTENTS, /* an int64_t for each of the view's axes */
    QS_FIELD_STRIDES, /* the same, but only in a strided layout */
};

/* A table ends with a null `name`. */
struct qs_dump_field {
    const char *name;
    size_t offset, size;
    bool is_int;
    enum qs_field_type type;
    int64_t least, most; /* a reader refuses what lies outside */
    const char *const *words;
    int bias;          /* the member holds the stored value plus this */
    bool is_optional;  /* the value least - 1 means none, and is left out */
    size_t has_offset; /* if not 0, of a bool that says whether the member has a value */
};

/* More than any device holds: the limit of an extent, a stride, and all that a view spans. */
#define QS_MAX_EXTENT ((int64_t)1 << 40)

extern const struct qs_dump_field qs_trait_fields[];
extern const struct qs_dump_field qs_operand_fields[];
extern const struct qs_dump_field qs_token_axis_fields[];
extern const struct qs_dump_field qs_scale_use_fields[];
extern const struct qs_dump_field qs_omission_fields[];
extern const struct qs_dump_field qs_window_fields[];
extern const struct qs_dump_field qs_rows_fields[];
extern const struct qs_dump_field qs_row_list_fields[];
extern const struct qs_dump_field qs_quantization_fields[];
extern const struct qs_dump_field qs_global_fields[];
extern const struct qs_dump_field qs_label_fields[];
extern const struct qs_dump_field qs_multiplication_fields[];

/* Adds the members of `owner` to the open JSON object. `view` is for fields that go by axis. */
void qs_put_fields(struct qs_line *line, const struct qs_dump_field *table, const void *owner,
                   const struct qs_view *view);
