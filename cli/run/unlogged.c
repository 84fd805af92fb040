/* Counts failed logs in a System V semaphore, and finds leftover processes in /proc. */
#include "cli/run/unlogged.h"

#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/process_tree.h"
#include "base/run_id.h"
#include "cli/util/fields.h"

/* A semaphore set outlives a killed command. MARK and IN_USE identify it as ours and as live,
 * so that the next command can remove an abandoned one. */
enum { COUNTER, MARK, IN_USE, SEMAPHORES, MARK_VALUE = 0x7153 };

/* Any user may count in it, since a worker may have changed its id. */
enum { MODE = 0622 };

static int set = -1;

static void remove_abandoned_sets(void)
{
    struct seminfo limits;
    struct semid_ds about;
    for (int index = semctl(0, 0, SEM_INFO, &limits); index >= 0; index--) {
        int other = semctl(index, 0, SEM_STAT, &about);
        if (other >= 0 && about.sem_nsems == SEMAPHORES && about.sem_perm.cuid == geteuid() &&
            (about.sem_perm.mode & 0777) == MODE && semctl(other, MARK, GETVAL) == MARK_VALUE &&
            semctl(other, IN_USE, GETVAL) == 0)
            semctl(other, 0, IPC_RMID);
    }
}

static void remove_set(void)
{
    semctl(set, 0, IPC_RMID);
}

void qs_unlogged_open(const char *run_id)
{
    remove_abandoned_sets();
    set = semget(qs_unlogged_key(run_id), SEMAPHORES, IPC_CREAT | IPC_EXCL | MODE);
    semop(set, (struct sembuf[]){{IN_USE, 1, SEM_UNDO}, {MARK, MARK_VALUE, 0}}, 2);
    atexit(remove_set);
}

int qs_unlogged_count(void)
{
    int count = semctl(set, COUNTER, GETVAL);
    return count < 0 ? 0 : count;
}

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
