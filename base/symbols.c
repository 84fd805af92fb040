/* Finds the next dlsym. This code may run before any constructor, and from an allocator's set-up.
 */
#include "base/symbols.h"

#include <dlfcn.h>
#include <errno.h>

/* Each architecture's first version, which every later glibc keeps. */
#if defined(__x86_64__)
#define DLSYM_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define DLSYM_VERSION "GLIBC_2.17"
#else
#error "The dlsym hook is written for x86-64 and aarch64."
#endif

QS_RUNS_FIRST qs_dlsym_function *qs_real_dlsym(void)
{
    static qs_dlsym_function *_Atomic real;
    if (!real) {
        int host_errno = errno;
        real = (qs_dlsym_function *)dlvsym(RTLD_NEXT, "dlsym", DLSYM_VERSION);
        errno = host_errno;
    }
    return real;
}
