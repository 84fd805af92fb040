/* Reads JSON fields with their types and bounds checked, singly or by a table. */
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

static void read_integers(const json_t *object, const char *name, int count, int64_t least,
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
    for (int i = 0; i < count; i++)
        if (strcmp(words[i], word) == 0)
            return i;
    qs_bad_field(name);
}

static int64_t read_integer(const json_t *object, const struct qs_dump_field *field,
                            const struct qs_call *call, const struct qs_view *view)
{
    if (field->is_optional && !json_object_get(object, field->name))
        return field->least - 1;
    if (field->type == QS_FIELD_WORD)
        return field->least + qs_word_field(object, field->name, field->words + field->least,
                                            (int)(field->most - field->least + 1));
    int64_t most = field->type == QS_FIELD_OPERAND ? call->count - 1
                   : field->type == QS_FIELD_AXIS  ? view->rank - 1
                                                   : field->most;
    return qs_integer_field(object, field->name, field->least, most);
}

void qs_read_fields(const json_t *object, const struct qs_dump_field *table, void *owner,
                    const struct qs_call *call, const struct qs_view *view)
{
    for (const struct qs_dump_field *field = table; field->name; field++) {
        const json_t *value = json_object_get(object, field->name);
        void *member = (char *)owner + field->offset;
        if (field->has_offset) {
            ((bool *)owner)[field->has_offset] = value != NULL;
            if (!value)
                continue;
        }
        if (field->type == QS_FIELD_FLAG) {
            *(bool *)member = qs_flag_field(object, field->name);
        } else if (field->type == QS_FIELD_TEXT) {
            *(const char **)member = qs_text_field(object, field->name);
        } else if (field->type == QS_FIELD_REAL) {
            *(double *)member = qs_real_of(value, field->name);
        } else if (field->type < QS_FIELD_EXTENTS) {
            int64_t integer = read_integer(object, field, call, view) + field->bias;
            memcpy(member, &integer, field->size); /* every supported host is little-endian */
        } else if (field->type == QS_FIELD_EXTENTS || view->layout == QS_STRIDED) {
            read_integers(object, field->name, view->rank, field->least, field->most, member);
        }
    }
}
