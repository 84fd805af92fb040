/* The fields of a log line. A log is input, so one that is absent or of another type reads as
 * empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <string.h>

#include "cli/util/terminal.h"

static inline const char *qs_text_of(const json_t *line, const char *field)
{
    const char *text = json_string_value(json_object_get(line, field));
    return text ? text : "";
}

static inline bool qs_field_is(const json_t *line, const char *field, const char *text)
{
    return strcmp(qs_text_of(line, field), text) == 0;
}

static inline bool qs_flag_of(const json_t *line, const char *field)
{
    return json_is_true(json_object_get(line, field));
}

static inline double qs_number_of(const json_t *line, const char *field)
{
    return json_number_value(json_object_get(line, field));
}

/* For numbers that name something, such as a rank: -1 if there is none. */
static inline json_int_t qs_id_of(const json_t *line, const char *field)
{
    const json_t *value = json_object_get(line, field);
    return json_is_integer(value) && json_integer_value(value) >= 0 ? json_integer_value(value)
                                                                    : -1;
}

static inline json_int_t qs_count_of(const json_t *line, const char *field)
{
    json_int_t count = qs_id_of(line, field);
    return count < 0 ? 0 : count;
}

static inline void qs_set_number(json_t *line, const char *field, json_int_t number)
{
    json_object_set_new(line, field, qs_need(json_integer(number)));
}

/* Escapes the text, since a JSON string cannot hold a file name that is not UTF-8. */
json_t *qs_json_text(const char *text);

/* The member of `parent`, which `make` creates if it is not there. */
json_t *qs_member(json_t *parent, const char *key, json_t *(*make)(void));

/* Copies the named fields that `from` has. A null ends the list. */
void qs_copy_fields(json_t *to, const json_t *from, const char *const *fields);

/* The same fields' values as one string, which the caller frees: a key for a table. */
char *qs_key_of(const json_t *line, const char *const *fields);
