/* Finds the real functions of a hooked library. */
#pragma once

#include <dlfcn.h>

/* A handle for dlsym. Python loads extensions RTLD_LOCAL, where RTLD_NEXT cannot see them. */
static inline void *qs_library_scope(const char *soname)
{
    void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    return library ? library : RTLD_NEXT;
}

/* Where a hook forwards to. RTLD_NEXT goes first, in case another preload wraps the function. */
static inline void *qs_next_function(void *scope, const char *name)
{
    void *next = dlsym(RTLD_NEXT, name);
    return next ? next : dlsym(scope, name);
}

/* Defines next_NAME(), which gives glibc's function. It is resolved at load time, since the hook
 * may be reached in a signal handler or after vfork, where dlsym is not safe. */
#define QS_NEXT_IN_LIBC(name)                                                                      \
    static __typeof__(name) *next_##name(void)                                                     \
    {                                                                                              \
        static void *next;                                                                         \
        return next ? next : (next = dlsym(RTLD_NEXT, #name));                                     \
    }                                                                                              \
    __attribute__((constructor)) static void resolve_##name(void)                                  \
    {                                                                                              \
        next_##name();                                                                             \
    }
