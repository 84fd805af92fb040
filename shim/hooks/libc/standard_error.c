/* Follows the host when it redirects standard error. A file that gets descriptor 2 in any other
 * way, such as by close and open, is the host's data and must not receive messages. */
#include <stdio.h>
#include <unistd.h>

#include "base/message.h"
#include "shim/hooks/real_library.h"
#include "shim/init.h"

QS_NEXT_IN_LIBC(dup2)
QS_NEXT_IN_LIBC(dup3)

static int noted(int descriptor)
{
    if (descriptor == STDERR_FILENO)
        qs_adopt_standard_error();
    return descriptor;
}

QS_EXPORT int dup2(int fd, int fd2)
{
    return noted(next_dup2()(fd, fd2));
}

QS_EXPORT int dup3(int fd, int fd2, int flags)
{
    return noted(next_dup3()(fd, fd2, flags));
}

static FILE *reopen(const char *function, const char *path, const char *mode, FILE *stream)
{
    FILE *reopened = ((__typeof__(freopen) *)dlsym(RTLD_NEXT, function))(path, mode, stream);
    if (reopened == stderr)
        noted(fileno(reopened));
    return reopened;
}

QS_EXPORT FILE *freopen(const char *filename, const char *modes, FILE *stream)
{
    return reopen("freopen", filename, modes, stream);
}

QS_EXPORT FILE *freopen64(const char *filename, const char *modes, FILE *stream)
{
    return reopen("freopen64", filename, modes, stream);
}
