/* The table of kernel names. */
#include "shim/report/kernel_stats.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "base/runtime.h"
#include "core/call/op_names.h"

enum { MAX_KERNELS = sizeof qs_census.kernels / sizeof *qs_census.kernels };

struct qs_census qs_census;

static void *tree;

static int compare(const void *left, const void *right)
{
    return strcmp(*(const char *const *)left, *(const char *const *)right);
}

static struct qs_counted_kernel *add(const char *name)
{
    if (qs_census.count == MAX_KERNELS)
        return &qs_census.kernels[MAX_KERNELS - 1];
    struct qs_counted_kernel *kernel = &qs_census.kernels[qs_census.count];
    bool overflows = qs_census.count == MAX_KERNELS - 1;
    kernel->name = strdup(overflows ? "(other kernels)" : name);
    if (!kernel->name || !tsearch(kernel, &tree, compare))
        return NULL;
    kernel->is_low_precision = overflows || (qs_name_shows_low_precision(name) &&
                                             qs_work_by_name("", name) != QS_WORK_NONE);
    kernel->was_unchecked = overflows;
    qs_census.count++;
    return kernel;
}

struct qs_counted_kernel *qs_census_kernel(const char *name)
{
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_counted_kernel **known = tfind(&name, &tree, compare);
    struct qs_counted_kernel *kernel = known ? *known : add(name);
    pthread_mutex_unlock(&qs_tables_lock);
    return kernel;
}

void qs_census_count_run(const char *name, uint64_t nanoseconds)
{
    if (strncmp(name, "quantsan_", strlen("quantsan_")) == 0)
        return;
    qs_census.runs++;
    qs_census.nanoseconds += nanoseconds;
    struct qs_counted_kernel *kernel = qs_census_kernel(name);
    if (kernel) {
        kernel->runs++;
        kernel->nanoseconds += nanoseconds;
    }
}

void qs_census_forget(void)
{
    qs_census.state = QS_CENSUS_OFF;
    qs_census.runs = qs_census.nanoseconds = 0;
    for (int i = 0; i < qs_census.count; i++)
        qs_census.kernels[i].runs = qs_census.kernels[i].nanoseconds = 0;
}
