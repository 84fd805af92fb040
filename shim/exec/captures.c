/* A list of the captures, each with a list of its ops. */
#include "shim/exec/captures.h"

#include "base/libraries.h"
#include "base/runtime.h"
#include "shim/per_process.h"

struct capture {
    cuuint64_t id;
    CUstream origin;
    pthread_t thread; /* tells one thread's default stream from another's */
    struct qs_captured held;
    struct qs_captured_op **end;
    struct capture *next;
};

static QS_PER_PROCESS pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static QS_PER_PROCESS struct capture *captures;
static QS_PER_PROCESS atomic_int capture_count;
static atomic_bool has_pytorch;

bool qs_query_capture(CUstream stream, struct qs_capture_state *state)
{
    /* Without somewhere to put edge data, the query fails if there is any. */
    const CUgraphEdgeData *edges;
    if (!QS_ASK(cuStreamGetCaptureInfo_v3, stream, &state->status, &state->id, &state->graph,
                &state->dependencies, &edges, &state->dependency_count))
        return false;
    if (state->status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        state->graph = NULL;
    return state->status != CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

bool qs_may_be_capturing(CUstream stream)
{
    CUstreamCaptureStatus status;
    return !qs_driver_load() ||
           qs_driver.cuStreamGetCaptureInfo_v3(stream, &status, NULL, NULL, NULL, NULL, NULL) !=
               CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

bool qs_some_stream_captures(void)
{
    return capture_count != 0;
}

bool qs_graphs_keep_topology(void)
{
    return !has_pytorch;
}

void qs_capture_began(CUstream stream)
{
    struct qs_capture_state state;
    if (!qs_driver_load() || !qs_query_capture(stream, &state) || !state.graph)
        return;
    if (!has_pytorch && qs_has_library("/libc10_cuda"))
        has_pytorch = true;
    /* The stream may have the handle of one that was destroyed while it captured. */
    qs_free_captured_ops(qs_capture_ended(stream).ops);
    struct capture *capture = malloc(sizeof *capture);
    if (!capture)
        return;
    pthread_mutex_lock(&lock);
    *capture =
        (struct capture){state.id, stream, pthread_self(), {0}, &capture->held.ops, captures};
    captures = capture;
    capture_count++;
    pthread_mutex_unlock(&lock);
}

static bool began_on(const struct capture *capture, CUstream stream)
{
    return capture->origin == stream &&
           (stream != CU_STREAM_PER_THREAD || pthread_equal(capture->thread, pthread_self()));
}

struct qs_captured qs_capture_ended(CUstream stream)
{
    pthread_mutex_lock(&lock);
    struct capture **link = &captures;
    while (*link && !began_on(*link, stream))
        link = &(*link)->next;
    struct capture *capture = *link;
    if (capture) {
        *link = capture->next;
        capture_count--;
    }
    pthread_mutex_unlock(&lock);
    struct qs_captured held = capture ? capture->held : (struct qs_captured){0};
    free(capture);
    return held;
}

void qs_free_captured_ops(struct qs_captured_op *ops)
{
    while (ops) {
        struct qs_captured_op *op = ops;
        ops = op->next;
        free(op->scheduled.checks);
        free(op);
    }
}

/* With the lock held. */
static struct capture *numbered(cuuint64_t id)
{
    struct capture *capture = captures;
    while (capture && capture->id != id)
        capture = capture->next;
    return capture;
}

bool qs_note_op_start(const struct qs_capture_state *state, struct qs_op_start *start)
{
    if (!state->graph || state->dependency_count > QS_MAX_DEPENDENCIES)
        return false;
    *start = (struct qs_op_start){.capture = state->id, .count = state->dependency_count};
    for (size_t i = 0; i < start->count; i++)
        start->nodes[i] = state->dependencies[i];
    pthread_mutex_lock(&lock);
    bool is_followed = numbered(state->id);
    pthread_mutex_unlock(&lock);
    return is_followed;
}

void qs_note_launch_in_capture(cuuint64_t capture)
{
    pthread_mutex_lock(&lock);
    struct capture *followed = numbered(capture);
    if (followed)
        followed->held.has_checks_in_stream = true;
    pthread_mutex_unlock(&lock);
}

static bool is_among(const struct qs_op_start *start, CUgraphNode node)
{
    for (size_t i = 0; i < start->count; i++)
        if (start->nodes[i] == node)
            return true;
    return false;
}

/* An op that has added no node, or that ends in several, gets an empty one to end in. */
static enum qs_outcome find_last_node(CUstream stream, struct qs_captured_op *op)
{
    struct qs_capture_state state;
    if (!qs_query_capture(stream, &state) || !state.graph || state.id != op->start.capture)
        return QS_BAD_STREAM;
    if (state.dependency_count == 1 && !is_among(&op->start, state.dependencies[0])) {
        op->last = state.dependencies[0];
        return QS_CHECKED;
    }
    if (!op->scheduled.checks)
        return QS_NOTHING_TO_SCAN;
    return QS_MUST(cuGraphAddEmptyNode, &op->last, state.graph, state.dependencies,
                   state.dependency_count) &&
                   QS_MUST(cuStreamUpdateCaptureDependencies_v2, stream, &op->last, NULL, 1,
                           CU_STREAM_SET_CAPTURE_DEPENDENCIES)
               ? QS_CHECKED
               : QS_STOPPED;
}

static bool append(struct qs_captured_op *op)
{
    pthread_mutex_lock(&lock);
    struct capture *capture = numbered(op->start.capture);
    if (capture) {
        *capture->end = op;
        capture->end = &op->next;
    }
    pthread_mutex_unlock(&lock);
    return capture;
}

enum qs_outcome qs_note_captured_op(CUstream stream, const struct qs_captured_op *op)
{
    struct qs_captured_op *copy = malloc(sizeof *copy);
    if (!copy) {
        free(op->scheduled.checks);
        return QS_STOPPED;
    }
    *copy = *op;
    enum qs_outcome outcome = find_last_node(stream, copy);
    if (outcome == QS_CHECKED && !append(copy))
        outcome = QS_BAD_STREAM;
    if (outcome != QS_CHECKED)
        qs_free_captured_ops(copy);
    return outcome;
}
