/* Prints messages and builds strings. Text is escaped as in the shim, so names read the same.
 * */
#include "cli/util/terminal.h"

#include <stdlib.h>
#include <string.h>

#include "base/line.h"
#include "cli/commands.h"

void *qs_need(void *allocated)
{
    if (!allocated) {
        fputs("quantsan: out of memory\n", stderr);
        exit(QS_EXIT_BAD_INPUT);
    }
    return allocated;
}

char *qs_escaped(const char *text)
{
    /* The plain prefix is copied directly, since qs_put_text is slow for a report of megabytes.
     * */
    size_t plain = 0;
    while (text[plain] >= ' ' && text[plain] <= '~')
        plain++;
    size_t capacity = plain + strlen(text + plain) * strlen("\\xNN") + 1;
    struct qs_line line = {qs_need(calloc(capacity, 1)), capacity, plain, false};
    memcpy(line.text, text, plain);
    qs_put_text(&line, text + plain);
    return line.text;
}

void qs_print_text(FILE *stream, const char *text)
{
    char *escaped = qs_escaped(text);
    fputs(escaped, stream);
    free(escaped);
}

char *qs_vsprintf(const char *format, va_list arguments)
{
    char *text;
    return qs_need(vasprintf(&text, format, arguments) < 0 ? NULL : text);
}

static void print_and_free(FILE *stream, const char *lead, char *text)
{
    char *escaped = qs_escaped(text);
    fprintf(stream, "%s%s\n", lead, escaped);
    free(escaped);
    free(text);
}

char *qs_sprintf(const char *format, ...)
{
    char *text;
    QS_FORMAT_ARGUMENTS(text, format);
    return text;
}

void qs_print_line(FILE *stream, const char *format, ...)
{
    char *text;
    QS_FORMAT_ARGUMENTS(text, format);
    print_and_free(stream, "", text);
}

void qs_dump_line(int digits, json_t *line)
{
    json_dumpf(line, stdout, JSON_ENSURE_ASCII | JSON_REAL_PRECISION(digits));
    putchar('\n');
    json_decref(line);
}

void qs_complain(const char *format, ...)
{
    char *text;
    QS_FORMAT_ARGUMENTS(text, format);
    print_and_free(stderr, "quantsan: ", text);
}

void qs_refuse(const char *format, ...)
{
    char *text;
    QS_FORMAT_ARGUMENTS(text, format);
    print_and_free(stderr, "quantsan: ", text);
    exit(QS_EXIT_BAD_INPUT);
}

FILE *qs_string_open(struct qs_string *string)
{
    string->stream = qs_need(open_memstream(&string->text, &string->length));
    return string->stream;
}

char *qs_string_close(struct qs_string *string)
{
    return qs_need(fclose(string->stream) == 0 ? string->text : NULL);
}
