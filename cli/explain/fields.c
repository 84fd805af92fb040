/* Typed, bounded reads of JSON. */
#include "cli/explain/fields.h"

#include <stdlib.h>
#include <string.h>

#include "cli/util/terminal.h"

static const char *file;

void qs_fields_are_of(const char *path)
{
    file = path;
}

void qs_bad_field(const char *name)
{
    qs_refuse("%s is damaged, or from a later quantsan: its `%s` is missing or not understood.",
              file, name);
}

json_t *qs_field(const json_t *object, const char *name, json_type type)
{
    json_t *value = json_object_get(object, name);
    if (!value || json_typeof(value) != type)
        qs_bad_field(name);
    return value;
}

const char *qs_text_field(const json_t *object, const char *name)
{
    return json_string_value(qs_field(object, name, JSON_STRING));
}

bool qs_flag_field(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    if (value && !json_is_boolean(value))
        qs_bad_field(name);
    return json_is_true(value);
}

static int64_t integer_of(const json_t *value, const char *name, int64_t least, int64_t most)
{
    if (!json_is_integer(value) || json_integer_value(value) < least ||
        json_integer_value(value) > most)
        qs_bad_field(name);
    return json_integer_value(value);
}

int64_t qs_integer_field(const json_t *object, const char *name, int64_t least, int64_t most)
{
    return integer_of(json_object_get(object, name), name, least, most);
}

void qs_integers_field(const json_t *object, const char *name, int count, int64_t least,
                       int64_t most, int64_t *values)
{
    const json_t *list = qs_field(object, name, JSON_ARRAY);
    if (json_array_size(list) != (size_t)count)
        qs_bad_field(name);
    for (int i = 0; i < count; i++)
        values[i] = integer_of(json_array_get(list, i), name, least, most);
}

double qs_real_of(const json_t *value, const char *name)
{
    if (json_is_number(value))
        return json_number_value(value);
    const char *text = json_string_value(value);
    char *end = NULL;
    double real = text && *text ? strtod(text, &end) : 0;
    if (!end || *end)
        qs_bad_field(name);
    return real;
}

int qs_word_field(const json_t *object, const char *name, const char *const *words, int count)
{
    const char *word = qs_text_field(object, name);
    for (int i = 0; i < count && words[i]; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    qs_bad_field(name);
}
