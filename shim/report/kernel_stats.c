/* Counts the runs and the GPU time of each kernel, in a table by name. */
#include "shim/report/kernel_stats.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/runtime.h"
#include "core/call/op_names.h"

enum { MAX_KERNELS = sizeof qs_kernel_stats.kernels / sizeof *qs_kernel_stats.kernels };

struct qs_kernel_stats qs_kernel_stats;

static void *tree;

static int compare(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static struct qs_counted_kernel *add(const char *name)
{
    if (qs_kernel_stats.count == MAX_KERNELS)
        return &qs_kernel_stats.kernels[MAX_KERNELS - 1];
    struct qs_counted_kernel *kernel = &qs_kernel_stats.kernels[qs_kernel_stats.count];
    bool overflows = qs_kernel_stats.count == MAX_KERNELS - 1;
    kernel->name = strdup(overflows ? "(other kernels)" : name);
    if (!kernel->name || !tsearch(kernel, &tree, compare))
        return NULL;
    kernel->is_low_precision = overflows || (qs_name_shows_low_precision(name) &&
                                             qs_work_by_name("", name) != QS_WORK_NONE);
    kernel->was_unchecked = overflows;
    qs_kernel_stats.count++;
    return kernel;
}

struct qs_counted_kernel *qs_kernel_stats_of(const char *name)
{
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_counted_kernel **known = tfind(&name, &tree, compare);
    struct qs_counted_kernel *kernel = known ? *known : add(name);
    pthread_mutex_unlock(&qs_tables_lock);
    return kernel;
}

void qs_kernel_stats_count_run(const char *name, uint64_t nanoseconds)
{
    if (strncmp(name, "quantsan_", strlen("quantsan_")) == 0)
        return;
    qs_kernel_stats.runs++;
    qs_kernel_stats.nanoseconds += nanoseconds;
    struct qs_counted_kernel *kernel = qs_kernel_stats_of(name);
    if (kernel) {
        kernel->runs++;
        kernel->nanoseconds += nanoseconds;
    }
}

void qs_kernel_stats_forget(void)
{
    qs_kernel_stats.state = QS_KERNEL_STATS_OFF;
    qs_kernel_stats.runs = qs_kernel_stats.nanoseconds = 0;
    for (int i = 0; i < qs_kernel_stats.count; i++)
        qs_kernel_stats.kernels[i].runs = qs_kernel_stats.kernels[i].nanoseconds = 0;
}
