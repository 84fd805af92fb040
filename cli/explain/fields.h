/* Strict reads of a dump's description. A field that is missing or wrong ends the process, with a
 * message that names the file and the field. */
#pragma once

#include <jansson.h>

#include "core/call/dump_fields.h"

void qs_fields_are_of(const char *path);

__attribute__((noreturn)) void qs_bad_field(const char *name);

json_t *qs_field(const json_t *object, const char *name, json_type type);
const char *qs_text_field(const json_t *object, const char *name);

/* False if it is absent. */
bool qs_flag_field(const json_t *object, const char *name);

int64_t qs_integer_field(const json_t *object, const char *name, int64_t least, int64_t most);

/* A number, or "nan", "inf" or "-inf". `name` is for the message. */
double qs_real_of(const json_t *value, const char *name);

/* The word's index among `count` words. */
int qs_word_field(const json_t *object, const char *name, const char *const *words, int count);

/* Sets the members of `owner` that the table lists. `call` bounds the indices of operands, and
 * `view` those of axes. Each may be null for a table that has none. */
void qs_read_fields(const json_t *object, const struct qs_dump_field *table, void *owner,
                    const struct qs_call *call, const struct qs_view *view);
