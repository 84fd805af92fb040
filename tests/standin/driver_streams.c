/* The stand-in driver's streams, events and captures. */
#include "driver_graphs.h"

struct CUstream_st {
    CUcontext context;
    CUstreamCaptureStatus status;
    CUstreamCaptureMode mode;
    const void *thread; /* that began the capture */
    CUstream next_capturing;
    CUstream origin, forks; /* of its capture, and a list of the streams that events drew into it */
    cuuint64_t capture_id;
    CUgraph graph;
    size_t edge_count;
    CUgraphNode edges[MAX_EDGES];
};

static struct CUstream_st default_stream, per_thread_stream;
static CUstream capturing;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

int standin_waits;

static CUstream resolve(CUstream stream)
{
    if (stream == CU_STREAM_PER_THREAD)
        return &per_thread_stream;
    return stream ? stream : &default_stream;
}

bool standin_may_wait(void)
{
    LOCKED();
    standin_waits++;
    bool may = true;
    for (CUstream stream = capturing; stream; stream = stream->next_capturing) {
        bool forbids = stream->thread == &thread_mode
                           ? stream->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
                                 thread_mode != CU_STREAM_CAPTURE_MODE_RELAXED
                           : stream->mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
                                 thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
        if (forbids)
            stream->status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
        may &= !forbids;
    }
    return may;
}

static CUresult submit(CUstream stream, CUgraphNode node)
{
    LOCKED();
    stream = resolve(stream);
    if (stream->status == CU_STREAM_CAPTURE_STATUS_INVALIDATED) {
        free(node);
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    if (stream->graph) {
        stream->edges[0] = standin_add_node(stream->graph, node, stream->edges, stream->edge_count);
        stream->edge_count = 1;
    } else {
        CUgraph graph = standin_new_graph();
        standin_add_node(graph, node, NULL, 0);
        standin_enqueue(graph);
    }
    return CUDA_SUCCESS;
}

/* An edge is only labelled. The kernel still runs behind the one in front, as if it began by
 * waiting for that. */
static void apply_attribute(const CUlaunchConfig *config)
{
    LOCKED();
    CUstream stream = resolve(config->hStream);
    CUgraphNode node = stream->graph ? stream->edges[0] : NULL;
    if (!node || !config->numAttrs)
        return;
    node->is_cooperative = config->attrs->id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    if (node->edge_count == 1 && node->edges[0]->type == CU_GRAPH_NODE_TYPE_KERNEL &&
        config->attrs->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
        node->edge_data[0] = (CUgraphEdgeData){.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **arguments,
                          void **extra)
{
    if (function->argument_bytes)
        MAY_FAIL();
    CUcontext current;
    cuCtxGetCurrent(&current);
    CUcontext wanted = resolve(config->hStream)->context;
    if (!current || (wanted && wanted != current))
        return CUDA_ERROR_INVALID_CONTEXT;
    if (function->argument_bytes)
        return submit(config->hStream, standin_kernel_node(function, config->gridDimX,
                                                           config->blockDimX, arguments[0]));
    CUresult result = standin_launch_copy(function, config->hStream, arguments, extra);
    if (result == CUDA_SUCCESS && function->copied_bytes)
        apply_attribute(config);
    return result;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    return submit(stream, standin_copy_node(to, from, 0, bytes));
}

CUresult standin_copy_as_kernel(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream)
{
    CUgraphNode node = standin_copy_node(to, from, 0, bytes);
    node->type = CU_GRAPH_NODE_TYPE_KERNEL;
    return submit(stream, node);
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream)
{
    MAY_FAIL();
    return submit(stream, standin_copy_node(to, 0, value, bytes));
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags)
{
    MAY_FAIL();
    *stream = calloc(1, sizeof **stream);
    return cuCtxGetCurrent(&(*stream)->context);
}

CUresult cuStreamDestroy(CUstream stream)
{
    MAY_FAIL();
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext *context)
{
    MAY_FAIL();
    *context = stream->context;
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream)
{
    LOCKED();
    MAY_FAIL();
    if (resolve(stream)->graph)
        stream->status = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    if (!standin_may_wait() || resolve(stream)->graph)
        return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    standin_run_queues();
    return CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode)
{
    MAY_FAIL();
    CUstreamCaptureMode previous = thread_mode;
    thread_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCaptureToGraph(CUstream stream, CUgraph graph, const CUgraphNode *edges,
                                     const CUgraphEdgeData *edge_data, size_t count,
                                     CUstreamCaptureMode mode)
{
    LOCKED();
    static cuuint64_t captures;
    stream = resolve(stream);
    stream->status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    stream->capture_id = ++captures;
    stream->graph = graph;
    stream->edge_count = 0;
    stream->mode = mode;
    stream->origin = stream;
    stream->thread = &thread_mode;
    stream->next_capturing = capturing;
    capturing = stream;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode)
{
    return cuStreamBeginCaptureToGraph(stream, standin_new_graph(), NULL, NULL, 0, mode);
}

/* The real driver lets a node that was added by hand dangle. Here that is an error, since the next
 * op could overwrite what the node is reading. */
static bool is_joined(CUstream stream, CUgraphNode node)
{
    for (size_t i = 0; i < stream->edge_count; i++)
        if (stream->edges[i] == node)
            return true;
    for (size_t n = 0; n < stream->graph->node_count; n++)
        for (size_t i = 0; i < stream->graph->nodes[n]->edge_count; i++)
            if (stream->graph->nodes[n]->edges[i] == node)
                return true;
    return false;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph)
{
    LOCKED();
    CUresult result = CUDA_SUCCESS;
    stream = resolve(stream);
    for (size_t i = 0; i < stream->graph->node_count; i++)
        if (!is_joined(stream, stream->graph->nodes[i]) && !standin_has_failed)
            result = CUDA_ERROR_STREAM_CAPTURE_UNJOINED;
    if (stream->status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        result = CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    *graph = result == CUDA_SUCCESS ? stream->graph : NULL;
    if (!*graph)
        cuGraphDestroy(stream->graph);
    for (CUstream forked = stream->forks, next; forked; forked = next) {
        next = forked->forks;
        *forked = (struct CUstream_st){.context = forked->context};
    }
    CUstream *link = &capturing;
    while (*link != stream)
        link = &(*link)->next_capturing;
    *link = stream->next_capturing;
    *stream = (struct CUstream_st){.context = stream->context};
    return result;
}

/* Outside a capture, the one queue orders everything already. */
struct CUevent_st {
    struct CUstream_st recorded;
};

CUresult cuEventCreate(CUevent *event, unsigned flags)
{
    *event = calloc(1, sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    LOCKED();
    event->recorded = *resolve(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned flags)
{
    LOCKED();
    const struct CUstream_st *recorded = &event->recorded;
    stream = resolve(stream);
    if (recorded->graph && !stream->graph) {
        CUcontext context = stream->context;
        *stream = *recorded;
        stream->context = context;
        stream->forks = recorded->origin->forks;
        recorded->origin->forks = stream;
    }
    for (size_t i = 0; recorded->graph && i < recorded->edge_count; i++)
        standin_add_edge(stream->edges, &stream->edge_count, recorded->edges[i]);
    return CUDA_SUCCESS;
}

CUresult cuStreamGetCaptureInfo(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                CUgraph *graph, const CUgraphNode **edges,
                                const CUgraphEdgeData **edge_data, size_t *count)
{
    MAY_FAIL();
    stream = resolve(stream);
    *status = stream->status;
    /* All but the status are optional. */
    if (stream->status == CU_STREAM_CAPTURE_STATUS_ACTIVE && id) {
        *id = stream->capture_id;
        *graph = stream->graph;
        *edges = stream->edges;
        *count = stream->edge_count;
    }
    return CUDA_SUCCESS;
}

CUresult cuStreamUpdateCaptureDependencies(CUstream stream, CUgraphNode *edges,
                                           const CUgraphEdgeData *edge_data, size_t count,
                                           unsigned flags)
{
    MAY_FAIL();
    stream = resolve(stream);
    if (flags == CU_STREAM_SET_CAPTURE_DEPENDENCIES)
        stream->edge_count = 0;
    for (size_t i = 0; i < count; i++)
        standin_add_edge(stream->edges, &stream->edge_count, edges[i]);
    return CUDA_SUCCESS;
}
