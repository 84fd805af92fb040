/* Building output in a fixed buffer. Nothing here allocates: the last summary may be written from a
 * signal handler that calls _exit. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Text past the capacity is dropped, and `is_cut` is set. */
struct qs_line {
    char *text;
    size_t capacity, length;
    bool is_cut;
};

#define QS_LINE(buffer) ((struct qs_line){buffer, sizeof(buffer), 0, false})

/* For the shim's own words and numbers. */
__attribute__((format(printf, 2, 3))) void qs_put(struct qs_line *line, const char *format, ...);

/* For text that comes from outside: control characters and broken UTF-8 are escaped. */
void qs_put_text(struct qs_line *line, const char *text);
void qs_put_escaped(struct qs_line *line, const char *text, bool json);

void qs_put_numbers(struct qs_line *line, const uint64_t *numbers, int count,
                    const char *separator);
