/* Wraps the shim's own allocations, through the linker's --wrap. Any failure leaves some state
 * incomplete, so it stops checking. The caller still gets null. */
#include <dirent.h>
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/runtime.h"

/* Each wrapped function must also be listed in shim/CMakeLists.txt. */
#define WRAP(type, name, has_failed, parameters, ...)                                              \
    __typeof__(name) real_##name __asm__("__real_" #name);                                         \
    __typeof__(name) qs_wrapped_##name __asm__("__wrap_" #name);                                   \
    type qs_wrapped_##name parameters                                                              \
    {                                                                                              \
        type result = real_##name(__VA_ARGS__);                                                    \
        if (has_failed) {                                                                          \
            qs_process_stop_checking("allocating memory", ENOMEM);                                 \
            errno = ENOMEM;                                                                        \
        }                                                                                          \
        return result;                                                                             \
    }

WRAP(void *, malloc, !result, (size_t size), size)
WRAP(void *, calloc, !result, (size_t count, size_t size), count, size)
WRAP(void *, reallocarray, !result, (void *old, size_t count, size_t size), old, count, size)
WRAP(char *, strdup, !result, (const char *text), text)
WRAP(char *, strndup, !result, (const char *text, size_t most), text, most)
WRAP(void *, tsearch, !result, (const void *key, void **root, __compar_fn_t compare), key, root,
     compare)

/* The rest allocate inside glibc, and their callers would take ENOMEM for missing input. */
WRAP(FILE *, fopen, !result && errno == ENOMEM, (const char *path, const char *mode), path, mode)
WRAP(DIR *, opendir, !result && errno == ENOMEM, (const char *path), path)
WRAP(ssize_t, getdelim, result < 0 && !feof(file) && errno == ENOMEM,
     (char **line, size_t *size, int end, FILE *file), line, size, end, file)
