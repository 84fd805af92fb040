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
