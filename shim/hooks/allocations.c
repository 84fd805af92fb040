/* The shim's own allocations, which the linker sends through here. Whichever of them fails, what it
 * was for is missing from then on, so checking stops. The caller still gets null. */
#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "process.h"

static void *vouch_for(void *allocated)
{
    if (!allocated) {
        qs_process_stop_checking("allocating memory", ENOMEM);
        errno = ENOMEM;
    }
    return allocated;
}

/* Each is also in the list of shim/CMakeLists.txt. */
#define WRAP(type, name, parameters, ...)                                                          \
    __typeof__(name) real_##name __asm__("__real_" #name);                                         \
    __typeof__(name) qs_wrapped_##name __asm__("__wrap_" #name);                                   \
    type *qs_wrapped_##name parameters                                                             \
    {                                                                                              \
        return vouch_for(real_##name(__VA_ARGS__));                                                \
    }

WRAP(void, malloc, (size_t size), size)
WRAP(void, calloc, (size_t count, size_t size), count, size)
WRAP(void, reallocarray, (void *old, size_t count, size_t size), old, count, size)
WRAP(char, strdup, (const char *text), text)
WRAP(char, strndup, (const char *text, size_t most), text, most)
WRAP(void, tsearch, (const void *key, void **root, __compar_fn_t compare), key, root, compare)
