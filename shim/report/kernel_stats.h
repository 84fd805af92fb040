/* For QUANTSAN_COVERAGE: every kernel that has run, by name. The launch hook says whether it was
 * checked, and CUPTI for how long it ran. Reading takes no lock. */
#pragma once

#include <stdatomic.h>

#include "base/line.h"

struct qs_counted_kernel {
    const char *name;
    atomic_bool is_low_precision;
    atomic_bool was_checked, was_unchecked; /* in some launch that the hook saw */
    _Atomic uint64_t runs, nanoseconds;
};

enum qs_kernel_stats_state {
    QS_KERNEL_STATS_OFF,
    QS_KERNEL_STATS_ON,
    QS_CUPTI_MISSING,
    QS_CUPTI_TAKEN,
    QS_CUPTI_FAILED
};

extern struct qs_kernel_stats {
    _Atomic enum qs_kernel_stats_state state;
    _Atomic uint64_t runs, nanoseconds; /* of all the host's kernels */
    atomic_int count;
    struct qs_counted_kernel kernels[1 << 14];
} qs_kernel_stats;

/* Kernels past the limit share one entry, which is taken for unchecked. Null if memory is out. */
struct qs_counted_kernel *qs_kernel_stats_of(const char *name);

void qs_kernel_stats_count_run(const char *name, uint64_t nanoseconds);

/* For the summary. Both write nothing if QUANTSAN_COVERAGE was never started. */
void qs_unchecked_kernels_text(struct qs_line *line);
void qs_unchecked_kernels_json(struct qs_line *line);

void qs_kernel_stats_forget(void);
