/* Jansson gets one entry at a time: its tree of a whole header would take many times the header's
 * size. */
#include "cli/checkpoint/safetensors/header.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { MAX_ENTRY_BYTES = 1 << 16, MAX_METADATA_BYTES = 1 << 24 };

static const struct {
    const char *name;
    uint8_t bits, format;
} dtypes[] = {
#define QS_DTYPE(name, bits, format) {name, bits, format},
#include "cli/checkpoint/safetensors/dtypes.def"
#undef QS_DTYPE
};

struct parser {
    struct qs_safetensors *file;
    const char *text;
    size_t at, length, capacity;
};

bool qs_reject(struct qs_safetensors *file, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(file->cause, sizeof file->cause, format, arguments);
    va_end(arguments);
    return false;
}

static void skip_space(struct parser *parser)
{
    parser->at += strspn(parser->text + parser->at, " \t\r\n");
}

static bool accept_mark(struct parser *parser, char mark)
{
    skip_space(parser);
    bool found = parser->at < parser->length && parser->text[parser->at] == mark;
    parser->at += found;
    return found;
}

static bool malformed(const struct parser *parser, const char *cause)
{
    return qs_reject(parser->file, "its header is not valid at byte %zu: %s", parser->at, cause);
}

static json_t *take_value(struct parser *parser, size_t limit)
{
    size_t left = parser->length - parser->at;
    json_error_t error;
    json_t *value =
        json_loadb(parser->text + parser->at, left < limit ? left : limit,
                   JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_REJECT_DUPLICATES, &error);
    parser->at += (size_t)error.position;
    if (value)
        return value;
    if (json_error_code(&error) == json_error_stack_overflow)
        qs_reject(parser->file, "its header nests deeper than %d levels", JSON_PARSER_MAX_DEPTH);
    else if (json_error_code(&error) == json_error_numeric_overflow)
        malformed(parser, "a size overflows");
    else if (left > limit && (size_t)error.position >= limit)
        qs_reject(parser->file, "an entry of its header is over the limit of %zu bytes", limit);
    else
        malformed(parser, error.text);
    return NULL;
}

static bool read_shape(struct qs_safetensors *file, struct qs_stored *tensor, const json_t *shape)
{
    if (!json_is_array(shape) || json_array_size(shape) > QS_STORED_MAX_RANK)
        return qs_reject(file, "the shape of `%.200s` is not a list of at most %d sizes",
                         tensor->name, QS_STORED_MAX_RANK);
    tensor->rank = (uint8_t)json_array_size(shape);
    tensor->elements = 1;
    /* Empty axes are left out of the bound, so that no product of some of the axes overflows. */
    int64_t most_bits = 64;
    for (int axis = 0; axis < tensor->rank; axis++) {
        const json_t *extent = json_array_get(shape, axis);
        json_int_t size = json_is_integer(extent) ? json_integer_value(extent) : -1;
        if (size < 0)
            return qs_reject(file, "the shape of `%.200s` holds what is not a size", tensor->name);
        if (size && __builtin_mul_overflow(most_bits, size, &most_bits))
            return qs_reject(file, "the size of `%.200s` overflows", tensor->name);
        tensor->shape[axis] = (uint64_t)size;
        tensor->elements *= (uint64_t)size;
    }
    return true;
}

static bool read_entry(struct qs_safetensors *file, struct qs_stored *tensor, json_t *entry)
{
    const char *dtype;
    json_t *shape;
    json_int_t begin, end;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape,
                       "data_offsets", &begin, &end))
        return qs_reject(file, "the entry of `%.200s` is not valid: %s", tensor->name, error.text);
    if (begin < 0 || end < begin)
        return qs_reject(file, "the offsets of `%.200s` are out of range", tensor->name);
    tensor->offset = (uint64_t)begin;
    tensor->bytes = (uint64_t)(end - begin);

    /* A name that is cut must stay UTF-8, so only ASCII is kept. */
    for (size_t i = 0; dtype[i] && i + 1 < sizeof tensor->dtype; i++)
        tensor->dtype[i] = (char)(dtype[i] & 0x80 ? '?' : dtype[i]);
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++) {
        if (strcmp(dtype, dtypes[i].name) == 0) {
            tensor->bits = dtypes[i].bits;
            tensor->format = dtypes[i].format;
        }
    }
    if (!read_shape(file, tensor, shape))
        return false;
    uint64_t bits = tensor->elements * tensor->bits;
    if (tensor->bits && (bits % 8 || bits / 8 != tensor->bytes))
        return qs_reject(file,
                         "the offsets of `%.200s` span %" PRIu64 " bytes, and its shape holds "
                         "%" PRIu64 " values of %s",
                         tensor->name, tensor->bytes, tensor->elements, tensor->dtype);
    return true;
}

static bool add_tensor(struct parser *parser, const char *name, json_t *entry)
{
    struct qs_safetensors *file = parser->file;
    if (file->count == parser->capacity) {
        parser->capacity = 2 * parser->capacity + 16;
        struct qs_stored *more = reallocarray(file->tensors, parser->capacity, sizeof *more);
        if (!more)
            return qs_reject(file, "there is no memory for its header");
        file->tensors = more;
    }
    struct qs_stored *tensor = &file->tensors[file->count++];
    *tensor = (struct qs_stored){.name = strdup(name), .format = QS_NOT_A_FORMAT};
    return tensor->name ? read_entry(file, tensor, entry)
                        : qs_reject(file, "there is no memory for its header");
}

static bool take_entry(struct parser *parser, const char *name)
{
    if (!name || !accept_mark(parser, ':'))
        return malformed(parser, "a name and a colon were expected");
    bool is_metadata = strcmp(name, "__metadata__") == 0;
    json_t *entry = take_value(parser, is_metadata ? MAX_METADATA_BYTES : MAX_ENTRY_BYTES);
    bool taken = entry && (is_metadata || add_tensor(parser, name, entry));
    if (is_metadata && json_is_object(entry) && !parser->file->metadata)
        parser->file->metadata = entry;
    else
        json_decref(entry);
    return taken;
}

bool qs_parse_header(struct qs_safetensors *file, const char *text, size_t length)
{
    struct parser parser = {.file = file, .text = text, .length = length};
    if (!accept_mark(&parser, '{'))
        return malformed(&parser, "an object was expected");
    if (!accept_mark(&parser, '}')) {
        do {
            json_t *name = take_value(&parser, MAX_ENTRY_BYTES);
            bool taken = name && take_entry(&parser, json_string_value(name));
            json_decref(name);
            if (!taken)
                return false;
        } while (accept_mark(&parser, ','));
        if (!accept_mark(&parser, '}'))
            return malformed(&parser, "a comma or a closing brace was expected");
    }
    skip_space(&parser);
    return parser.at == length || malformed(&parser, "text follows the object");
}
