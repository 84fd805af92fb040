/* Nothing here runs until a hook is reached, so a process that uses no hooked library is left as it
 * is. */
#include "shim/init.h"

#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/message.h"
#include "core/arming.h"
#include "core/call/ops.h"
#include "core/options.h"
#include "core/sites/loading.h"
#include "core/sites/sites.h"
#include "shim/exec/executor.h"
#include "shim/python/engine.h"
#include "shim/python/names.h"
#include "shim/report/gaps.h"
#include "shim/report/kernel_stats.h"
#include "shim/report/reporter.h"
#include "shim/report/suppressed.h"
#include "shim/rules/rules.h"
#include "shim/stack.h"

pthread_mutex_t qs_tables_lock = PTHREAD_MUTEX_INITIALIZER;

static atomic_bool stopped;
static atomic_int own_threads;

static void lock_tables(void)
{
    pthread_mutex_lock(&qs_tables_lock);
}

static void unlock_tables(void)
{
    pthread_mutex_unlock(&qs_tables_lock);
}

/* A child keeps the rules and the names of functions, and otherwise starts afresh. What it drops is
 * not freed: other threads may have been using it, and the driver is not usable here. */
static void start_child(void)
{
    unlock_tables();
    stopped = false;
    own_threads = 0;
    qs_reporter_forget();
    qs_coverage_forget();
    qs_gaps_forget();
    qs_engine_forget();
    qs_census_forget();
    qs_sites_forget();
    qs_names_forget();
    qs_arming_forget();
    qs_loading_forget();
    qs_host_executor.forget();
    qs_cuda_executor.forget();
}

static void read_settings(void *unused)
{
    (void)unused;
    int host_errno = errno;
    qs_options_read();
    if (qs_options.level != QS_LEVEL_OFF) {
        qs_rules_load(qs_options.rules);
        qs_suppressed_load(qs_options.suppress);
        pthread_atfork(lock_tables, unlock_tables, start_child);
    }
    errno = host_errno;
}

static void start(void)
{
    qs_with_stack(read_settings, NULL);
}

bool qs_process_enabled(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start);
    return qs_options.level != QS_LEVEL_OFF;
}

bool qs_process_is_off(void)
{
    return qs_level_may_be_off() && !qs_process_enabled();
}

void qs_process_stop_checking(const char *what_failed, int code)
{
    if (!atomic_exchange(&stopped, true))
        qs_say("%s failed (%d). Later calls are forwarded unchecked.", what_failed, code);
}

bool qs_process_stopped(void)
{
    return stopped;
}

int qs_start_thread(const char *name, void *(*run)(void *))
{
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (!error) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
        own_threads++;
    }
    return error;
}

void qs_thread_ends(void)
{
    own_threads--;
}

/* proc(5): the link to the program is gone once the main thread has left. That thread stays in the
 * list of tasks, whose folder has a link for each, and two more. No descriptor is needed. */
bool qs_host_threads_have_ended(void)
{
    char program;
    struct stat tasks;
    return readlink("/proc/self/exe", &program, 1) < 0 && errno == ENOENT &&
           stat("/proc/self/task", &tasks) == 0 && tasks.st_nlink == (nlink_t)own_threads + 3;
}

uint64_t qs_now_ms(void)
{
    return qs_nanoseconds() / 1000000;
}
