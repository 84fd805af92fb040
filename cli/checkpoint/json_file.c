/* JSON as Python writes it and editors save it. */
#include "cli/checkpoint/json_file.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/checkpoint/safetensors/header.h"
#include "cli/util/terminal.h"

enum { MAX_BYTES = 100000000, MAX_DEPTH = 64, MAX_CONTAINERS = 1000000, MAX_VALUES = 2000000 };

bool qs_unreadable(json_t *problems, const char *path, const char *format, ...)
{
    char cause[2 * QS_CAUSE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    char *text = qs_sprintf("%s: %s", path, cause);
    json_array_append_new(problems, json_string_nocheck(text));
    free(text);
    return false;
}

bool qs_path_exists(const char *path)
{
    struct stat status;
    return lstat(path, &status) == 0;
}

/* Python writes Infinity and NaN, as in Mamba's config.json. They become zeros of their length. */
static void blank_python_number(char *at)
{
    static const char *const words[] = {"Infinity", "NaN"};
    for (size_t i = 0; i < sizeof words / sizeof *words; i++) {
        if (strncmp(at, words[i], strlen(words[i])) == 0) {
            memset(at, ' ', strlen(words[i]));
            *at = '0';
        }
    }
}

/* A tree takes many times the memory of its text, so the limits are held before it is built. */
static bool prepare(char *text, const char *path, json_t *problems)
{
    long depth = 0, containers = 0, values = 0;
    bool in_string = false;
    for (char *at = text; *at; at++) {
        if (in_string && *at == '\\' && at[1])
            at++;
        else if (*at == '"')
            in_string = !in_string;
        if (in_string)
            continue;
        if (*at == 'I' || *at == 'N')
            blank_python_number(at);
        bool opens = *at == '{' || *at == '[';
        containers += opens;
        values += *at == ',';
        depth += opens - (*at == '}' || *at == ']');
        if (depth > MAX_DEPTH)
            return qs_unreadable(problems, path, "it nests deeper than %d levels", MAX_DEPTH);
        if (containers > MAX_CONTAINERS || values > MAX_VALUES)
            return qs_unreadable(problems, path, "it has too many values");
    }
    return true;
}

static json_t *parse(char *text, size_t length, const char *path, json_t *problems)
{
    static const char mark[] = "\xEF\xBB\xBF";
    size_t start = strncmp(text, mark, strlen(mark)) == 0 ? strlen(mark) : 0;
    if (qs_is_lfs_pointer(text)) {
        qs_unreadable(problems, path, QS_LFS_CAUSE);
    } else if (strlen(text) < length) {
        qs_unreadable(problems, path, "it is not UTF-8 text: it holds zero bytes, as UTF-16 does");
    } else if (prepare(text, path, problems)) {
        json_error_t error;
        json_t *root = json_loadb(text + start, length - start, JSON_DECODE_INT_AS_REAL, &error);
        if (json_is_object(root))
            return root;
        if (root)
            qs_unreadable(problems, path, "it is not a JSON object");
        else
            qs_unreadable(problems, path, "it is not valid JSON at line %d: %s", error.line,
                          error.text);
        json_decref(root);
    }
    return NULL;
}

json_t *qs_read_json(const char *path, json_t *problems)
{
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    json_t *root = NULL;
    if (descriptor < 0 || fstat(descriptor, &status)) {
        qs_unreadable(problems, path, "%m");
    } else if (!S_ISREG(status.st_mode)) {
        qs_unreadable(problems, path, "it is not a regular file");
    } else if (status.st_size > MAX_BYTES) {
        qs_unreadable(problems, path, "it is over the limit of 100 MB");
    } else {
        char *text = qs_need(calloc(status.st_size + 1, 1));
        if (qs_read_at(descriptor, 0, text, status.st_size))
            root = parse(text, status.st_size, path, problems);
        else
            qs_unreadable(problems, path, "%m");
        free(text);
    }
    if (descriptor >= 0)
        close(descriptor);
    return root;
}
