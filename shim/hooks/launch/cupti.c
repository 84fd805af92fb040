/* Collects kernel statistics from the launch hook and from CUPTI's activity records. */
#include "shim/hooks/launch/cupti.h"

#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

#include "base/handle_map.h"
#include "base/message.h"
#include "base/runtime.h"
#include "base/symbols.h"
#include "core/options.h"
#include "shim/exec/driver.h"
#include "shim/hooks/launch/kernels.h"
#include "shim/init.h"
#include "shim/intercept.h"
#include "shim/report/kernel_stats.h"
#include "shim/report/reporter.h"

/* Record layouts change between major versions. Within one, fields are only appended. */
#define LIBRARY "libcupti.so.13"

#define CUPTI_FUNCTIONS(X)                                                                         \
    X(cuptiSubscribe)                                                                              \
    X(cuptiUnsubscribe)                                                                            \
    X(cuptiActivityRegisterCallbacks)                                                              \
    X(cuptiActivityEnable)                                                                         \
    X(cuptiActivityGetNextRecord)                                                                  \
    X(cuptiActivityFlushAll)

enum { BUFFER_BYTES = 1 << 20, FLUSH_MS = 500 };

static struct {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define DECLARE(name) __typeof__(name) *name;
    CUPTI_FUNCTIONS(DECLARE)
} cupti;

static pthread_mutex_t flushing = PTHREAD_MUTEX_INITIALIZER;
static bool ended;
static struct qs_handle_map counted; /* by struct qs_kernel */

static void allocate_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = calloc(1, BUFFER_BYTES);
    *size = *buffer ? BUFFER_BYTES : 0;
    *most_records = 0;
}

/* A kernel that had not ended by a forced flush has no times. */
static void read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                        size_t used)
{
    (void)context, (void)stream, (void)size;
    CUpti_Activity *record = NULL;
    while (used && cupti.cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS) {
        const CUpti_ActivityKernel10 *run = (const CUpti_ActivityKernel10 *)record;
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && run->name)
            qs_kernel_stats_count_run(
                run->name, run->start && run->end > run->start ? run->end - run->start : 0);
    }
    free(buffer);
}

static void flush(bool is_last)
{
    pthread_mutex_lock(&flushing);
    if (!ended)
        cupti.cuptiActivityFlushAll(is_last ? CUPTI_ACTIVITY_FLAG_FLUSH_FORCED : 0);
    ended |= is_last;
    pthread_mutex_unlock(&flushing);
}

/* Without a flush CUPTI returns only full buffers, and a worker may leave through _exit. */
static void *flush_forever(void *unused)
{
    CUstreamCaptureMode relaxed = CU_STREAM_CAPTURE_MODE_RELAXED;
    pthread_mutex_lock(&flushing);
    if (!ended)
        qs_driver.cuThreadExchangeStreamCaptureMode(&relaxed);
    pthread_mutex_unlock(&flushing);
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = FLUSH_MS * 1000000L}, NULL);
        flush(false);
    }
    return unused;
}

/* This handler is registered after the CUDA runtime's teardown, so it runs first. In a forked child
 * the statistics are off. */
static void flush_at_exit(void)
{
    if (qs_kernel_stats.state == QS_KERNEL_STATS_ON)
        flush(true);
}

static void ignore_callback(void *data, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                            const void *details)
{
    (void)data, (void)domain, (void)id, (void)details;
}

static bool load(void)
{
    void *library = dlopen(LIBRARY, RTLD_LAZY);
    bool complete = library != NULL;
#define FIND(name) complete = complete && (cupti.name = qs_real_dlsym()(library, #name));
    CUPTI_FUNCTIONS(FIND)
    return complete;
}

/* The subscription enables no callback. It only detects, and keeps out, other CUPTI clients. */
static enum qs_kernel_stats_state attach(void)
{
    if (!load()) {
        const char *why = dlerror();
        qs_say("QUANTSAN_COVERAGE: CUPTI is missing (%.300s), so kernels are not listed. Put the "
               "folder of " LIBRARY " on LD_LIBRARY_PATH. Checking goes on.",
               why ? why : LIBRARY);
        return QS_CUPTI_MISSING;
    }
    CUpti_SubscriberHandle subscriber;
    CUptiResult result = cupti.cuptiSubscribe(&subscriber, ignore_callback, NULL);
    if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
        qs_say("QUANTSAN_COVERAGE: CUPTI is taken by a profiler or a debugger, so kernels are not "
               "listed. Checking goes on.");
        return QS_CUPTI_TAKEN;
    }
    bool subscribed = result == CUPTI_SUCCESS;
    if (subscribed)
        result = cupti.cuptiActivityRegisterCallbacks(allocate_buffer, read_buffer);
    if (result == CUPTI_SUCCESS)
        result = cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
    if (result != CUPTI_SUCCESS) {
        if (subscribed)
            cupti.cuptiUnsubscribe(subscriber);
        qs_say("QUANTSAN_COVERAGE: CUPTI failed to start (CUptiResult %d), so kernels are not "
               "listed. Checking goes on.",
               result);
        return QS_CUPTI_FAILED;
    }
    atexit(flush_at_exit);
    qs_start_thread("quantsan-cupti", flush_forever);
    return QS_KERNEL_STATS_ON;
}

/* pthread_once would deadlock if CUPTI launched a kernel while starting. The caller may be inside a
 * stream capture, hence the relaxed mode. */
static void start(void)
{
    static atomic_bool started;
    if (started || atomic_exchange(&started, true))
        return;
    qs_reporter_start();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    bool relaxed = qs_driver.cuThreadExchangeStreamCaptureMode(&mode) == CUDA_SUCCESS;
    qs_kernel_stats.state = attach();
    if (relaxed)
        qs_driver.cuThreadExchangeStreamCaptureMode(&mode);
}

static void note_launch(CUfunction function, const struct qs_kernel *kernel)
{
    struct qs_counted_kernel *entry = qs_handle_get(&counted, kernel);
    if (!entry && (entry = qs_kernel_stats_of(kernel->name))) {
        if (!entry->is_low_precision && qs_work_by_name("", kernel->name) != QS_WORK_NONE &&
            qs_kernel_takes_fp8(function, kernel))
            entry->is_low_precision = true;
        qs_handle_set(&counted, kernel, entry);
    }
    if (entry)
        *(qs_should_check() ? &entry->was_unchecked : &entry->was_checked) = true;
}

void qs_observe_launch(CUfunction function)
{
    if (!qs_process_enabled() || !qs_options.coverage || !function)
        return;
    int host_errno = errno;
    const struct qs_kernel *kernel = qs_kernel_of(function);
    if (kernel)
        start();
    if (kernel && qs_kernel_stats.state == QS_KERNEL_STATS_ON)
        note_launch(function, kernel);
    errno = host_errno;
}
