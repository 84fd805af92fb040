/* Building output in a fixed buffer. Nothing here allocates: the last summary may be written from a
 * signal handler that calls _exit. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Text past the capacity is cut. */
struct qs_line {
    char *text;
    size_t capacity, length;
};

#define QS_LINE(buffer) ((struct qs_line){buffer, sizeof(buffer), 0})

/* For the shim's own words and numbers. */
__attribute__((format(printf, 2, 3))) void qs_put(struct qs_line *line, const char *format, ...);

/* For text that comes from outside: control characters and broken UTF-8 are escaped. */
void qs_put_text(struct qs_line *line, const char *text);
void qs_put_json_string(struct qs_line *line, const char *text);

uint64_t qs_unix_ms(void);

/* Fields after a comma. A null text is left out, and a time is written in Unix seconds. */
void qs_put_json_field(struct qs_line *line, const char *name, const char *text);
void qs_put_json_time(struct qs_line *line, const char *name, uint64_t unix_ms);

void qs_put_numbers(struct qs_line *line, const uint64_t *numbers, int count,
                    const char *separator);

/* A field after a comma. Unlike %g, it keeps to a decimal point in any locale of the host's.
 * JSON has no word for a value that is not finite, so that is left out. */
void qs_put_json_number(struct qs_line *line, const char *name, double value);
