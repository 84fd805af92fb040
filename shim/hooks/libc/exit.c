/* Writes the last summary at exit, quick_exit and _exit. Python's workers leave through _exit. */
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "shim/init.h"
#include "shim/report/reporter.h"

static void (*next_exit)(int);

__attribute__((constructor)) static void prepare(void)
{
    /* _exit may be called in a signal handler or after vfork, where dlsym is not safe. */
    next_exit = (void (*)(int))dlsym(RTLD_NEXT, "_exit");
    /* quick_exit runs no destructor, and reaches _exit inside glibc, past the hook. */
    at_quick_exit(qs_reporter_finish);
}

__attribute__((destructor)) static void finish(void)
{
    qs_reporter_finish();
}

QS_EXPORT void _exit(int status)
{
    qs_reporter_finish();
    if (next_exit)
        next_exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

QS_EXPORT void _Exit(int status)
{
    _exit(status);
}
