/* The counter is the first of a set of System V semaphores. A set outlives a command that is
 * killed, so the other two mark it as ours and as in use, and the next command removes what is
 * left. */
#include "cli/run/unlogged.h"

#include <stdlib.h>
#include <sys/sem.h>
#include <unistd.h>

#include "base/run_id.h"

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
