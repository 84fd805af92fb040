/* Looks through /proc for this process's descendants. */
#include "cli/run/leftovers.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process_tree.h"
#include "cli/merge/fields.h"

/* Scripts often leave a `tail` or an `nvidia-smi` behind. A shell or Python may run anything. */
static bool is_system_tool(pid_t process)
{
    char link[32], program[PATH_MAX] = "";
    snprintf(link, sizeof link, "/proc/%d/exe", process);
    return readlink(link, program, sizeof program - 1) > 0 &&
           fnmatch("?(/usr)/?(s)bin/!(*sh|python*)", program, FNM_EXTMATCH) == 0;
}

/* Another user's descriptors are hidden. */
static bool shares_standard_error(pid_t process)
{
    char link[32];
    snprintf(link, sizeof link, "/proc/%d/fd/2", process);
    struct stat own, other, null;
    if (stat(link, &other) != 0)
        return errno == EACCES;
    return fstat(STDERR_FILENO, &own) == 0 && own.st_dev == other.st_dev &&
           own.st_ino == other.st_ino &&
           !(stat("/dev/null", &null) == 0 && S_ISCHR(own.st_mode) && null.st_rdev == own.st_rdev);
}

static bool add_if_leftover(pid_t process, void *list)
{
    struct qs_process_info info;
    if (qs_is_descendant(process, getpid()) && qs_describe_process(process, &info) &&
        (info.state != 'Z' || info.threads > 1) && !is_system_tool(process))
        json_array_append_new(list, json_pack("{si so sb}", "pid", process, "name",
                                              qs_json_text(info.name), "can_print",
                                              shares_standard_error(process)));
    return false;
}

json_t *qs_find_leftovers(void)
{
    json_t *list = json_array();
    siginfo_t unused;
    if (waitid(P_ALL, 0, &unused, WEXITED | WNOHANG | WNOWAIT) == 0)
        qs_find_pid("/proc", add_if_leftover, list);
    return list;
}
