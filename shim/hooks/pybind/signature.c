/* Parses `name(a: type, b: type = default) -> type`. Types are only stepped over. */
#include "shim/hooks/pybind/signature.h"

#include <stdlib.h>
#include <string.h>

/* Only whole numbers are read, since strtod follows the host's locale. */
static struct qs_value default_value(const char *text)
{
    size_t length = strlen(text);
    char *end;
    long number = strtol(text, &end, 10);
    if (end != text && (!*end || strcmp(end, ".0") == 0))
        return qs_number((double)number);
    if (strcmp(text, "True") == 0 || strcmp(text, "False") == 0)
        return qs_number(*text == 'T');
    if (length > 1 && *text == '\'' && !strchr(text, '\\'))
        return (struct qs_value){QS_VALUE_STRING, .string = {text + 1, length - 2}};
    return (struct qs_value){.type = strcmp(text, "None") == 0 ? QS_VALUE_NONE : QS_VALUE_OTHER};
}

static bool add_parameter(struct qs_pybind_signature *signature, char *text)
{
    text += strspn(text, " ");
    if (!*text || strcmp(text, "*") == 0 || strcmp(text, "/") == 0)
        return true;
    if (*text == '*' || signature->count == QS_TORCH_MAX_SLOTS)
        return false;
    const char *equals = qs_skip_balanced(text, "=");
    signature->defaults[signature->count] =
        default_value(equals ? equals + 1 + strspn(equals + 1, " ") : "");
    text[strcspn(text, ":= ")] = '\0';
    signature->names[signature->count++] = text;
    return true;
}

struct qs_pybind_signature *qs_pybind_parse_signature(const char *docstring)
{
    const char *open = docstring ? docstring + strcspn(docstring, "( \n") : "";
    if (*open++ != '(')
        return NULL;
    size_t length = strcspn(open, "\n");
    struct qs_pybind_signature *signature = calloc(1, sizeof *signature + length + 1);
    if (!signature)
        return NULL;
    for (char *at = memcpy(signature->text, open, length), *end;
         (end = (char *)qs_skip_balanced(at, ",)")); at = end + 1) {
        bool is_last = *end == ')';
        *end = '\0';
        if (!add_parameter(signature, at))
            break;
        if (is_last)
            return signature;
    }
    free(signature);
    return NULL;
}
