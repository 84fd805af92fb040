/* A stand-in for CUPTI, built against its real headers. It watches nothing: a test says what ran.
 * As in the real one, records are held until a flush, and an incomplete one until a forced flush.
 */
#include <cupti_activity.h>
#include <cupti_callbacks.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUpti_BuffersCallbackRequestFunc request;
static CUpti_BuffersCallbackCompleteFunc complete;
static uint8_t *buffer;
static size_t size, used;
static bool enabled, has_incomplete;

bool standin_subscribed;

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *subscriber, CUpti_CallbackFunc callback,
                           void *data)
{
    if (standin_subscribed)
        return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    *subscriber = (CUpti_SubscriberHandle)&standin_subscribed;
    standin_subscribed = true;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle subscriber)
{
    standin_subscribed = subscriber != (CUpti_SubscriberHandle)&standin_subscribed;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc requested,
                                           CUpti_BuffersCallbackCompleteFunc completed)
{
    request = requested;
    complete = completed;
    return CUPTI_SUCCESS;
}

/* The other kind of kernel record would serialise the host's kernels. */
CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind)
{
    enabled = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL && !getenv("STANDIN_CUPTI_REFUSES");
    return enabled ? CUPTI_SUCCESS : CUPTI_ERROR_NOT_COMPATIBLE;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *records, size_t valid, CUpti_Activity **record)
{
    uint8_t *next = *record ? (uint8_t *)*record + sizeof(CUpti_ActivityKernel10) : records;
    *record = (CUpti_Activity *)next;
    return next < records + valid ? CUPTI_SUCCESS : CUPTI_ERROR_MAX_LIMIT_REACHED;
}

static void hand_over(void)
{
    if (buffer)
        complete(NULL, 0, buffer, size, used);
    buffer = NULL;
    size = used = has_incomplete = 0;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag)
{
    pthread_mutex_lock(&lock);
    if (!has_incomplete || flag & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)
        hand_over();
    pthread_mutex_unlock(&lock);
    return CUPTI_SUCCESS;
}

/* With no duration, the runs have not ended. */
void standin_ran(const char *name, int runs, int nanoseconds)
{
    enum { START = 1000 };
    CUpti_ActivityKernel10 record = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                     .name = strdup(name),
                                     .start = START,
                                     .end = nanoseconds ? START + nanoseconds : 0};
    pthread_mutex_lock(&lock);
    for (size_t most; enabled && runs--; used += sizeof record) {
        if (used + sizeof record > size) {
            hand_over();
            request(&buffer, &size, &most);
        }
        memcpy(buffer + used, &record, sizeof record);
        has_incomplete |= !nanoseconds;
    }
    pthread_mutex_unlock(&lock); /* NOLINT(clang-analyzer-unix.Malloc): names outlive records */
}
