/* Parses a schema. PyTorch has accepted the text already, so alias sets and default values are only
 * stepped over. */
#include "shim/hooks/torch/schema.h"

#include <stdlib.h>
#include <string.h>

#define SPACE " \t\r\n\v\f"
#define WORD "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."

static const struct {
    const char *name;
    enum qs_torch_base base;
} bases[] = {
    {"Tensor", QS_TORCH_TENSOR}, {"int", QS_TORCH_INT},     {"SymInt", QS_TORCH_INT},
    {"bool", QS_TORCH_BOOL},     {"float", QS_TORCH_FLOAT}, {"str", QS_TORCH_STR},
};

struct cursor {
    const char *at;
    char *names; /* where the next name is copied to */
};

static char peek(struct cursor *cursor)
{
    cursor->at += strspn(cursor->at, SPACE);
    return *cursor->at;
}

static bool take(struct cursor *cursor, char expected)
{
    bool found = peek(cursor) == expected;
    cursor->at += found;
    return found;
}

const char *qs_skip_balanced(const char *text, const char *ends)
{
    char quote = 0;
    for (size_t depth = 0; *text; text++) {
        char letter = *text;
        if (quote && letter == '\\' && text[1])
            text++;
        else if (quote && letter == quote)
            quote = 0;
        else if (quote)
            continue;
        else if (depth == 0 && strchr(ends, letter))
            return text;
        else if (letter == '"' || letter == '\'')
            quote = letter;
        else if (letter == '(' || letter == '[')
            depth++;
        else if ((letter == ')' || letter == ']') && depth-- == 0)
            return NULL;
    }
    return NULL;
}

static bool skip_to(struct cursor *cursor, const char *ends)
{
    const char *end = qs_skip_balanced(cursor->at, ends);
    cursor->at = end ? end : cursor->at;
    return end != NULL;
}

static size_t take_word(struct cursor *cursor, const char **word)
{
    size_t length = peek(cursor) == '.' ? 0 : strspn(cursor->at, WORD);
    *word = cursor->at;
    cursor->at += length;
    return length;
}

static bool wrap(struct qs_torch_type *type, bool list)
{
    type->lists = (uint8_t)(type->lists << 1 | list);
    return ++type->depth <= QS_TORCH_MAX_WRAPPERS;
}

/* Parentheses after the word hold an alias set or a container's types; with no word, a tuple's. */
static bool parse_type(struct cursor *cursor, struct qs_torch_type *type)
{
    const char *word;
    size_t length = take_word(cursor, &word);
    if (length == 0 && peek(cursor) != '(')
        return false;
    *type = (struct qs_torch_type){.base = QS_TORCH_OPAQUE};
    for (size_t i = 0; i < sizeof bases / sizeof *bases; i++)
        if (strlen(bases[i].name) == length && memcmp(bases[i].name, word, length) == 0)
            type->base = bases[i].base;
    for (bool valid = true; valid;) {
        if (take(cursor, '('))
            valid = skip_to(cursor, ")") && take(cursor, ')');
        else if (take(cursor, '['))
            valid = skip_to(cursor, "]") && take(cursor, ']') && wrap(type, true);
        else if (take(cursor, '?'))
            valid = wrap(type, false);
        else if (!take(cursor, '!'))
            return true;
    }
    return false;
}

static bool parse_argument(struct cursor *cursor, struct qs_torch_schema *schema)
{
    if (take(cursor, '*'))
        return true;
    int index = schema->argument_count++;
    if (index == QS_TORCH_MAX_SLOTS || !parse_type(cursor, &schema->arguments[index]))
        return false;
    const char *name;
    size_t length = take_word(cursor, &name);
    schema->names[index] = memcpy(cursor->names, name, length);
    cursor->names += length + 1;
    return length > 0 && (!take(cursor, '=') || skip_to(cursor, ",)"));
}

static bool parse_result(struct cursor *cursor, struct qs_torch_schema *schema)
{
    int index = schema->result_count++;
    if (index == QS_TORCH_MAX_SLOTS || !parse_type(cursor, &schema->results[index]))
        return false;
    const char *name;
    take_word(cursor, &name);
    return true;
}

/* From after the opening parenthesis. */
static bool parse_list(struct cursor *cursor, struct qs_torch_schema *schema,
                       bool (*parse_item)(struct cursor *, struct qs_torch_schema *))
{
    if (take(cursor, ')'))
        return true;
    do {
        if (!parse_item(cursor, schema))
            return false;
    } while (take(cursor, ','));
    return take(cursor, ')');
}

static bool parse(struct cursor *cursor, struct qs_torch_schema *schema)
{
    size_t name_length = strspn(cursor->at, WORD SPACE ":");
    if (name_length == strspn(cursor->at, SPACE))
        return false;
    cursor->at += name_length;
    if (!take(cursor, '(') || !parse_list(cursor, schema, parse_argument))
        return false;
    if (!take(cursor, '-') || !take(cursor, '>'))
        return false;
    bool valid =
        take(cursor, '(') ? parse_list(cursor, schema, parse_result) : parse_result(cursor, schema);
    return valid && peek(cursor) == '\0';
}

struct qs_torch_schema *qs_torch_parse_schema(const char *text)
{
    struct qs_torch_schema *schema = calloc(1, sizeof *schema + strlen(text) + 1);
    if (schema && parse(&(struct cursor){text, schema->text}, schema))
        return schema;
    free(schema);
    return NULL;
}

void qs_torch_op_name(const char *text, char *name, size_t size)
{
    size_t length = 0;
    for (; *text && *text != '('; text++) {
        if (*text == ':')
            length = 0;
        else if (!strchr(SPACE, *text) && length < size - 1)
            name[length++] = *text;
    }
    name[length] = '\0';
}
