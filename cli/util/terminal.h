/* Error messages, allocation that cannot fail, and printing untrusted text safely. */
#pragma once

#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Frees a local pointer when it goes out of scope, as json_auto_t releases a JSON value. */
#define QS_AUTO __attribute__((cleanup(qs_free_at)))
void qs_free_at(const void *address);

/* A copy in which control characters and broken UTF-8 are \xNN. The caller frees it. */
char *qs_escaped(const char *text);

/* Prints one line. All of it is escaped, so any argument may come from outside. */
__attribute__((format(printf, 2, 3))) void qs_print_line(FILE *stream, const char *format, ...);

/* Prints and releases one line of JSON, with `digits` in each real, or with 0, all of them. It is
 * ASCII, so a name cannot act on a terminal. */
void qs_dump_line(int digits, json_t *line);
enum { QS_FLOAT_DIGITS = 9 }; /* enough to tell any two floats apart */

/* "quantsan: MESSAGE" on standard error, escaped likewise. */
__attribute__((format(printf, 1, 2))) void qs_complain(const char *format, ...);

/* The same, and ends the process with QS_EXIT_BAD_INPUT. */
__attribute__((format(printf, 1, 2), noreturn)) void qs_refuse(const char *format, ...);

/* Returns what was just allocated, or ends the process if that failed. */
__attribute__((returns_nonnull)) void *qs_need(void *allocated);

/* asprintf that cannot fail. The caller frees the result. */
__attribute__((format(printf, 1, 2), returns_nonnull)) char *qs_sprintf(const char *format, ...);
__attribute__((format(printf, 1, 0), returns_nonnull)) char *qs_vsprintf(const char *format,
                                                                         va_list arguments);

/* Declares `text`, which holds a function's own `format` with what follows it. */
#define QS_FORMAT_ARGUMENTS(text, format)                                                          \
    va_list arguments;                                                                             \
    va_start(arguments, format);                                                                   \
    QS_AUTO char *(text) = qs_vsprintf(format, arguments);                                         \
    va_end(arguments)

/* A string that is built by printing to `stream`. */
struct qs_string {
    FILE *stream;
    char *text;
    size_t length;
};

/* Opening returns the stream. Closing returns the text, which the caller frees. */
FILE *qs_string_open(struct qs_string *string);
__attribute__((returns_nonnull)) char *qs_string_close(struct qs_string *string);
