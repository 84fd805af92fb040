/* Keeps saved calls in a tree, by number. Each is allocated only up to its last operand. */
#include "shim/dump/saved_calls.h"

#include <search.h>

#include "base/runtime.h"

/* The driver queues about a thousand launches on a stream before it makes the host wait. */
enum { EAGER_CALLS = 8192 };

static void *tree;
static uint64_t call_count, eager_count;
static struct qs_kept_call *eager[EAGER_CALLS];

static int compare(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

_Static_assert(offsetof(struct qs_call, operands[QS_MAX_OPERANDS]) == sizeof(struct qs_call),
               "a call ends with its operands");

static size_t call_bytes(int operands)
{
    return offsetof(struct qs_call, operands) + operands * sizeof(struct qs_call_operand);
}

static size_t kept_bytes(int operands)
{
    return offsetof(struct qs_kept_call, call) + call_bytes(operands);
}

void qs_saved_calls_drop(struct qs_kept_call **capture)
{
    while (*capture) {
        struct qs_kept_call *kept = *capture;
        *capture = kept->older;
        tdelete(kept, &tree, compare);
        free(kept);
    }
}

void qs_saved_calls_add(const struct qs_call *call, struct qs_job_header *job,
                        struct qs_dump_buffer *dump_buffer, struct qs_kept_call **capture)
{
    struct qs_kept_call *kept =
        malloc(kept_bytes(call->expects_results ? QS_MAX_OPERANDS : call->count));
    if (!kept)
        return;
    kept->dump_buffer = dump_buffer;
    kept->row_count = job->row_count;
    kept->page_size = job->page_size;
    kept->site = job->site;
    kept->generation = job->generation;
    memcpy(&kept->call, call, call_bytes(call->count));

    pthread_mutex_lock(&qs_tables_lock);
    if (!capture) {
        capture = &eager[eager_count++ % EAGER_CALLS];
        qs_saved_calls_drop(capture);
    }
    job->call = kept->number = ++call_count;
    kept->older = *capture;
    *capture = kept;
    tsearch(kept, &tree, compare);
    pthread_mutex_unlock(&qs_tables_lock);
}

void qs_saved_calls_update(const struct qs_call *call, const struct qs_job_header *job)
{
    if (!job->call || !call->expects_results)
        return;
    pthread_mutex_lock(&qs_tables_lock);
    struct qs_kept_call **kept = tfind(&job->call, &tree, compare);
    if (kept)
        memcpy(&(*kept)->call, call, call_bytes(call->count));
    pthread_mutex_unlock(&qs_tables_lock);
}

bool qs_saved_calls_copy(uint64_t number, struct qs_kept_call *copy)
{
    /* A signal handler may be ending the process on the very thread that holds the lock. */
    if (pthread_mutex_timedlock(&qs_tables_lock, &(struct timespec){time(NULL) + 2, 0}) != 0)
        return false;
    struct qs_kept_call **kept = tfind(&number, &tree, compare);
    if (kept)
        memcpy(copy, *kept, kept_bytes((*kept)->call.count));
    pthread_mutex_unlock(&qs_tables_lock);
    return kept != NULL;
}
