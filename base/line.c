/* The line buffer, and the escaping that keeps users' text from acting on a terminal or a parser.
 */
#include "base/line.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void qs_put(struct qs_line *line, const char *format, ...)
{
    size_t room = line->capacity - line->length;
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(line->text + line->length, room, format, arguments);
    va_end(arguments);
    line->is_cut |= length > 0 && (size_t)length >= room;
    if (length > 0)
        line->length += (size_t)length < room ? (size_t)length : room - 1;
}

/* The length of the printable UTF-8 character at `text`, or 0. mbrtowc will not do: it follows the
 * host's locale. */
static int printable_length(const unsigned char *text)
{
    if (*text < 0x80)
        return *text >= ' ' && *text != 0x7F;
    if (*text < 0xC2 || *text > 0xF4)
        return 0;
    static const uint32_t lowest[] = {[2] = 0xA0, [3] = 0x800, [4] = 0x10000};
    int length = *text < 0xE0 ? 2 : *text < 0xF0 ? 3 : 4;
    uint32_t code = *text & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3F);
    }
    bool breaks_line = code == 0x2028 || code == 0x2029;
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code < lowest[length] || code > 0x10FFFF || surrogate || breaks_line ? 0 : length;
}

void qs_put_escaped(struct qs_line *line, const char *text, bool json)
{
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        const unsigned char *plain = at;
        for (int length; (length = printable_length(at)) && !(json && strchr("\"\\", *at));)
            at += length;
        qs_put(line, "%.*s", (int)(at - plain), (const char *)plain);
        if (printable_length(at))
            qs_put(line, "\\%c", *at++);
        else if (*at)
            qs_put(line, json ? "\\u%04x" : "\\x%02x", *at++);
    }
}

void qs_put_text(struct qs_line *line, const char *text)
{
    qs_put_escaped(line, text, false);
}

void qs_put_numbers(struct qs_line *line, const uint64_t *numbers, int count, const char *separator)
{
    for (int i = 0; i < count; i++)
        qs_put(line, "%s%" PRIu64, i ? separator : "", numbers[i]);
}
