/* Reads the start of a name in the Itanium C++ ABI's mangling: _Z, the function's name, then its
 * template arguments between I and E. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "shim/hooks/launch/kernel_form.h"

static struct qs_value text(const char *data, size_t size)
{
    return (struct qs_value){QS_VALUE_STRING, .string = {data, size}};
}

/* Each reader returns the position after what it read, or null. A name is mangled as its length,
 * then its letters. */
static const char *read_name(const char *at, struct qs_value *value)
{
    char *letters;
    size_t length = strtoul(at, &letters, 10);
    *value = text(letters, length);
    return isdigit((unsigned char)*at) && strnlen(letters, length) == length ? letters + length
                                                                             : NULL;
}

/* Namespaces, then a name. An L marks internal linkage. */
static const char *read_names(const char *at, struct qs_value *value)
{
    do
        at = read_name(at + (*at == 'L'), value);
    while (at && (isdigit((unsigned char)*at) || *at == 'L'));
    return at;
}

static const char *skip(const char *at, char wanted)
{
    return at && *at == wanted ? at + 1 : NULL;
}

/* As in Li128E, Lb1E and Lin1E. */
static const char *read_integer(const char *at, struct qs_value *value)
{
    if (!islower((unsigned char)*at++))
        return NULL;
    bool negative = *at == 'n';
    char *end;
    double magnitude = (double)strtoull(at + negative, &end, 10);
    *value = qs_number(negative ? -magnitude : magnitude);
    return skip(end, 'E');
}

static const char *read_argument(const char *at, struct qs_value *value)
{
    static const char *const built_in['z' + 1] = {
        ['a'] = "int8_t",  ['h'] = "uint8_t",  ['s'] = "int16_t", ['t'] = "uint16_t",
        ['i'] = "int32_t", ['j'] = "uint32_t", ['l'] = "int64_t", ['m'] = "uint64_t",
        ['b'] = "bool",    ['f'] = "float",    ['d'] = "double"};
    const char *type = *at >= 'a' && *at <= 'z' ? built_in[(int)*at] : NULL;
    if (type) {
        *value = text(type, strlen(type));
        return at + 1;
    }
    if (*at == 'L')
        return read_integer(at + 1, value);
    at = *at == 'N' ? skip(read_names(at + 1, value), 'E') : read_name(at, value);
    return skip(at, 'I') ? NULL : at;
}

int qs_template_arguments(const char *mangled, struct qs_value *arguments)
{
    const char *at = skip(skip(mangled, '_'), 'Z');
    at = at ? skip(read_names(at + (*at == 'N'), arguments), 'I') : NULL;
    int count = 0;
    while (at && count < QS_MAX_TEMPLATE_ARGUMENTS && (at = read_argument(at, &arguments[count])))
        count++;
    return count;
}
