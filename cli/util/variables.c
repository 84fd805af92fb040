/* Derives flags and environment settings from the rows of options.def. */
#include "cli/util/variables.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/util/terminal.h"
#include "core/options.h"

enum { MAX_MORE_FLAGS = 8 };

static struct variable {
    const char *name, *type, *fallback, *allowed, *help;
    const char *given;
    char flag[32], value_name[16], long_help[256];
} variables[] = {
#define QS_OPTION(field, variable, kind, initial, values, purpose)                                 \
    {.name = (variable),                                                                           \
     .type = #kind,                                                                                \
     .fallback = (initial),                                                                        \
     .allowed = (values),                                                                          \
     .help = (purpose)},
#include "core/options.def"
#undef QS_OPTION
};

enum { VARIABLE_COUNT = sizeof variables / sizeof *variables };

static bool is(const struct variable *variable, const char *type)
{
    return strcmp(variable->type, type) == 0;
}

static bool is_path(const struct variable *variable)
{
    return is(variable, "path") || is(variable, "paths") || is(variable, "folder");
}

static struct qs_flag flag_of(struct variable *variable)
{
    const char *name = variable->name + strlen("QUANTSAN_");
    for (size_t i = 0; name[i]; i++)
        variable->flag[i] = (char)(name[i] == '_' ? '-' : tolower(name[i]));
    const char *value = is(variable, "folder")  ? "DIR"
                        : is(variable, "paths") ? "FILE:FILE"
                        : is(variable, "path")  ? "FILE"
                        : is(variable, "arm")   ? "WHEN"
                                                : variable->type;
    for (size_t i = 0; value[i]; i++)
        variable->value_name[i] = (char)toupper(value[i]);
    if (is_path(variable) || is(variable, "flag"))
        snprintf(variable->long_help, sizeof variable->long_help, "%s (%s)", variable->help,
                 variable->name);
    else
        snprintf(variable->long_help, sizeof variable->long_help, "%s: %s; %s by default (%s)",
                 variable->help, variable->allowed, variable->fallback, variable->name);
    return (struct qs_flag){variable->flag, is(variable, "flag") ? NULL : variable->value_name,
                            variable->long_help, &variable->given};
}

const struct qs_flag *qs_variable_flags(const struct qs_flag *more)
{
    static struct qs_flag flags[VARIABLE_COUNT + MAX_MORE_FLAGS + 1];
    for (int i = 0; i < VARIABLE_COUNT; i++)
        flags[i] = flag_of(&variables[i]);
    for (int i = 0; i < MAX_MORE_FLAGS && more[i].name; i++)
        flags[VARIABLE_COUNT + i] = more[i];
    return flags;
}

/* The shim ignores surrounding whitespace too. */
static char *trimmed(const char *text)
{
    text += strspn(text, " \t\r\n");
    size_t length = strlen(text);
    while (length && strchr(" \t\r\n", text[length - 1]))
        length--;
    return qs_need(strndup(text, length));
}

/* Paths are made absolute, since workers may start in other folders. */
static char *made_absolute(char *paths, const char *separators, bool must_exist)
{
    struct qs_string result;
    FILE *stream = qs_string_open(&result);
    QS_AUTO char *here = getcwd(NULL, 0);
    for (const char *path; (path = strsep(&paths, separators));) {
        if (!*path)
            continue;
        if (must_exist && access(path, R_OK) != 0)
            qs_refuse("cannot read %s: %m", path);
        if (*path != '/' && !here)
            qs_refuse("cannot find the current folder, for %s", path);
        fprintf(stream, "%s%s%s%s", ftell(stream) ? ":" : "", *path == '/' ? "" : here,
                *path == '/' ? "" : "/", path);
    }
    return qs_string_close(&result);
}

static void set(json_t *settings, const char *name, char *value)
{
    json_object_set_new(settings, name, qs_need(json_string_nocheck(value)));
    free(value);
}

static void set_variable(json_t *settings, const struct variable *variable, bool is_for_here)
{
    const char *given = variable->given ? variable->given : getenv(variable->name);
    QS_AUTO char *value = trimmed(given ? given : "");
    if (*value && !qs_option_allows(variable->name, value))
        qs_refuse("%s%s=%s is not valid. Allowed: %s.", variable->given ? "--" : "",
                  variable->given ? variable->flag : variable->name, value, variable->allowed);
    if (*value && is_path(variable))
        set(settings, variable->name,
            made_absolute(value, is(variable, "paths") ? ":" : "",
                          is_for_here && !is(variable, "folder")));
    else if (*value || variable->given)
        set(settings, variable->name, qs_sprintf("%s", value));
}

/* The shim goes last, since other sanitizers must be first. An earlier copy would check twice.
 * */
static char *preloads_with(const char *shim, const char *old)
{
    struct qs_string result;
    FILE *stream = qs_string_open(&result);
    QS_AUTO char *copy = qs_need(strdup(old ? old : ""));
    char *rest = copy;
    for (const char *library; (library = strsep(&rest, ": "));)
        if (*library && strcmp(basename(library), basename(shim)) != 0)
            fprintf(stream, "%s:", library);
    fputs(shim, stream);
    return qs_string_close(&result);
}

json_t *qs_variable_settings(const char *shim, bool is_for_here)
{
    json_t *settings = json_object();
    const char *preloads = is_for_here ? getenv("LD_PRELOAD") : NULL;
    if (strpbrk(shim, ":;"))
        qs_refuse("%s cannot be preloaded, since its path has a colon or a semicolon", shim);
    /* LD_PRELOAD is split at spaces too, which the search path is not. */
    set(settings, "LD_PRELOAD", preloads_with(strchr(shim, ' ') ? basename(shim) : shim, preloads));
    if (strchr(shim, ' ')) {
        const char *old = is_for_here ? getenv("LD_LIBRARY_PATH") : NULL;
        set(settings, "LD_LIBRARY_PATH",
            qs_sprintf("%.*s%s%s", (int)(basename(shim) - shim), shim, old && *old ? ":" : "",
                       old ? old : ""));
    }
    for (int i = 0; i < VARIABLE_COUNT; i++)
        set_variable(settings, &variables[i], is_for_here);
    return settings;
}
