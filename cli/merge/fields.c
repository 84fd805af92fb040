/* Helpers for building and keying Jansson values. */
#include "cli/merge/fields.h"

#include <stdlib.h>

json_t *qs_json_text(const char *text)
{
    char *escaped = qs_escaped(text);
    json_t *string = qs_need(json_string(escaped));
    free(escaped);
    return string;
}

json_t *qs_member(json_t *parent, const char *key, json_t *(*make)(void))
{
    if (!json_object_get(parent, key))
        json_object_set_new(parent, key, make());
    return qs_need(json_object_get(parent, key));
}

void qs_copy_fields(json_t *to, const json_t *from, const char *const *fields)
{
    for (; *fields; fields++)
        if (json_object_get(from, *fields))
            json_object_set(to, *fields, json_object_get(from, *fields));
}

char *qs_key_of(const json_t *line, const char *const *fields)
{
    json_t *values = qs_need(json_array());
    for (; *fields; fields++) {
        json_t *value = json_object_get(line, *fields);
        json_array_append(values, value ? value : json_null());
    }
    char *key = qs_need(json_dumps(values, JSON_COMPACT | JSON_ENSURE_ASCII));
    json_decref(values);
    return key;
}
