/* Reads the options and rules at the first hooked call, and resets state in a forked child. A
 * process that uses no hooked library never gets here. */
#include "shim/init.h"

#include <errno.h>

#include "base/runtime.h"
#include "core/arming.h"
#include "core/call/ops.h"
#include "core/log/rank.h"
#include "core/options.h"
#include "core/plan/checks.h"
#include "core/sites/loading.h"
#include "core/sites/parameters.h"
#include "core/sites/sites.h"
#include "shim/dump/dump.h"
#include "shim/python/names.h"
#include "shim/report/gaps.h"
#include "shim/report/kernel_stats.h"
#include "shim/report/suppressed.h"
#include "shim/rules/rules.h"
#include "shim/stack.h"

/* The linker defines these around the QS_PER_PROCESS variables. */
extern char per_process_start[] __asm__("__start_qs_per_process");
extern char per_process_end[] __asm__("__stop_qs_per_process");

static void lock_tables(void)
{
    pthread_mutex_lock(&qs_tables_lock);
}

static void unlock_tables(void)
{
    pthread_mutex_unlock(&qs_tables_lock);
}

/* A child keeps the rules and the names of functions, and otherwise starts afresh. The parent's
 * state is not freed: other threads may have been using it, and the driver is not usable here. */
static void start_child(void)
{
    unlock_tables();
    qs_runtime_forget();
    memset(per_process_start, 0, per_process_end - per_process_start);
    qs_rank_forget();
    qs_coverage_forget();
    qs_check_counts_forget();
    qs_gaps_forget();
    qs_kernel_stats_forget();
    qs_sites_forget();
    qs_parameters_forget();
    qs_names_forget();
    qs_arming_forget();
    qs_loading_forget();
    qs_dump_forget();
}

static void read_settings(void *unused)
{
    (void)unused;
    int host_errno = errno;
    qs_options_read();
    if (qs_options.level != QS_LEVEL_OFF) {
        static const struct qs_namer python = {qs_names_available, qs_names_wake};
        qs_locations_named_by(&python);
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
