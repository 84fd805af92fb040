/* Writes the last summary before a program replaces itself. Inside glibc the exec functions call
 * one another directly, so each needs its own hook. */
#include <errno.h>
#include <stdarg.h>
#include <unistd.h>

#include "shim/hooks/real_library.h"
#include "shim/init.h"
#include "shim/report/reporter.h"

QS_NEXT_IN_LIBC(execve)
QS_NEXT_IN_LIBC(execvpe)
QS_NEXT_IN_LIBC(fexecve)

static void before_exec(void)
{
    int host_errno = errno;
    qs_reporter_expect_end();
    errno = host_errno;
}

QS_EXPORT int execve(const char *path, char *const argv[], char *const envp[])
{
    before_exec();
    return next_execve()(path, argv, envp);
}

QS_EXPORT int execvpe(const char *file, char *const argv[], char *const envp[])
{
    before_exec();
    return next_execvpe()(file, argv, envp);
}

QS_EXPORT int fexecve(int fd, char *const argv[], char *const envp[])
{
    before_exec();
    return next_fexecve()(fd, argv, envp);
}

QS_EXPORT int execv(const char *path, char *const argv[])
{
    return execve(path, argv, environ);
}

QS_EXPORT int execvp(const char *file, char *const argv[])
{
    return execvpe(file, argv, environ);
}

/* `rest` ends with a null and, if `has_environment`, the environment. */
static int exec_list(__typeof__(execve) *exec, const char *path, const char *first, va_list rest,
                     bool has_environment)
{
    va_list counted;
    va_copy(counted, rest);
    int count = 1;
    while (va_arg(counted, char *))
        count++;
    va_end(counted);
    char *argv[count + 1];
    argv[0] = (char *)first;
    for (int i = 1; i <= count; i++)
        argv[i] = va_arg(rest, char *);
    return exec(path, argv, has_environment ? va_arg(rest, char *const *) : environ);
}

#define EXEC_LIST(name, exec, path, has_environment)                                               \
    QS_EXPORT int name(const char *(path), const char *arg, ...)                                   \
    {                                                                                              \
        va_list rest;                                                                              \
        va_start(rest, arg);                                                                       \
        int result = exec_list(exec, path, arg, rest, has_environment);                            \
        va_end(rest);                                                                              \
        return result;                                                                             \
    }

EXEC_LIST(execl, execve, path, false)
EXEC_LIST(execle, execve, path, true)
EXEC_LIST(execlp, execvpe, file, false)
