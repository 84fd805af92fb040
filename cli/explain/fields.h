/* The fields of a dump's description. One that is missing or wrong ends the process, with a message
 * that names the file and the field. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

void qs_fields_are_of(const char *path);

__attribute__((noreturn)) void qs_bad_field(const char *name);

json_t *qs_field(const json_t *object, const char *name, json_type type);
const char *qs_text_field(const json_t *object, const char *name);

/* False if it is absent. */
bool qs_flag_field(const json_t *object, const char *name);

int64_t qs_integer_field(const json_t *object, const char *name, int64_t least, int64_t most);

/* A list of `count` integers, each from `least` to `most`. */
void qs_integers_field(const json_t *object, const char *name, int count, int64_t least,
                       int64_t most, int64_t *values);

/* A number, or "nan", "inf" or "-inf". `name` is for the message. */
double qs_real_of(const json_t *value, const char *name);

enum { QS_UNTIL_NULL = INT32_MAX };

/* Its place among `count` words. */
int qs_word_field(const json_t *object, const char *name, const char *const *words, int count);
