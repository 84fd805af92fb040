/* Reads and builds JSON values. Logs and descriptions are input, so a field that is absent or of
 * another type reads as empty. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "cli/util/terminal.h"

/* Jansson's loops, declaring their own variables. The current member may be deleted. */
#define QS_FOR_ITEMS(array, index, item)                                                           \
    for (size_t index = 0, index##_once = 1; index##_once; index##_once = 0)                       \
        for (json_t * (item); ((item) = json_array_get(array, index)); (index)++)
#define QS_FOR_MEMBERS(object, key, value)                                                         \
    for (const char *(key), *key##_next = json_object_iter_key(json_object_iter(object));          \
         key##_next; key##_next = NULL)                                                            \
        for (json_t * (value);                                                                     \
             ((key) = key##_next) && ((value) = qs_take_member(object, &key##_next));)

/* Returns the value of an iterator's key, and moves the key on. */
json_t *qs_take_member(json_t *object, const char **key);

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

static inline json_int_t qs_increment(json_t *table, const char *key)
{
    json_int_t count = qs_count_of(table, key) + 1;
    qs_set_number(table, key, count);
    return count;
}

/* Escapes the text, since a JSON string cannot hold a file name that is not UTF-8. */
json_t *qs_json_text(const char *text);

json_t *qs_json_integers(const uint64_t *values, int count);

/* The member of `parent`, which `make` creates if it is not there. */
json_t *qs_member(json_t *parent, const char *key, json_t *(*make)(void));

/* Copies the named fields that `from` has. A null ends the list. */
void qs_copy_fields(json_t *to, const json_t *from, const char *const *fields);

/* The same fields' values as one string, which the caller frees: a key for a table. */
char *qs_key_of(const json_t *line, const char *const *fields);

/* An object's values, as a new list. */
json_t *qs_values_of(json_t *object);

bool qs_share_a_key(json_t *few, const json_t *many);
