/* Helpers for building and keying Jansson values. */
#include "cli/util/fields.h"

json_t *qs_take_member(json_t *object, const char **key)
{
    void *member = json_object_key_to_iter(*key);
    *key = json_object_iter_key(json_object_iter_next(object, member));
    return json_object_iter_value(member);
}

json_t *qs_json_text(const char *text)
{
    QS_AUTO char *escaped = qs_escaped(text);
    return qs_need(json_string(escaped));
}

json_t *qs_json_integers(const uint64_t *values, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_integer((json_int_t)values[i]));
    return list;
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
        json_object_set(to, *fields, json_object_get(from, *fields));
}

char *qs_key_of(const json_t *line, const char *const *fields)
{
    json_auto_t *values = qs_need(json_array());
    for (; *fields; fields++) {
        json_t *value = json_object_get(line, *fields);
        json_array_append(values, value ? value : json_null());
    }
    return qs_need(json_dumps(values, JSON_COMPACT | JSON_ENSURE_ASCII));
}

json_t *qs_values_of(json_t *object)
{
    json_t *values = json_array();
    QS_FOR_MEMBERS (object, key, value)
        json_array_append(values, value);
    return values;
}

bool qs_share_a_key(json_t *few, const json_t *many)
{
    QS_FOR_MEMBERS (few, key, unused)
        if (json_object_get(many, key))
            return true;
    return false;
}
