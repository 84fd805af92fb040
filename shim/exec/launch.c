/* Launches a call's checks past the hooks. In a capture, they go where they cost the graph least:
 *
 *     before --+-- op ------ post-op --+-- next op
 *              +-- pre-op -------------+
 *                     +-- weight probe, which only the next probed call waits for
 */
#include "shim/exec/launch.h"

bool qs_query_capture(CUstream stream, struct qs_capture *capture)
{
    /* Without somewhere to put edge data, the query fails if there is any. */
    const CUgraphEdgeData *edges;
    if (!QS_ASK(cuStreamGetCaptureInfo_v3, stream, &capture->status, &capture->id, &capture->graph,
                &capture->dependencies, &edges, &capture->dependency_count))
        return false;
    if (capture->status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        capture->graph = NULL;
    return capture->status != CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

bool qs_may_be_capturing(CUstream stream)
{
    CUstreamCaptureStatus status;
    return !qs_driver_load() ||
           qs_driver.cuStreamGetCaptureInfo_v3(stream, &status, NULL, NULL, NULL, NULL, NULL) !=
               CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static CUfunction kernel_for(const struct qs_context *context, const struct qs_job *job)
{
    if (job->header.slots > QS_MAX_OPERANDS)
        return context->long_kernel;
    return qs_is_plain(job) ? context->plain_kernel : context->general_kernel;
}

/* A capture that the host broke is no failure of the shim's. */
static enum qs_outcome outcome_of(CUresult result, const char *name)
{
    if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return QS_BAD_STREAM;
    return qs_driver_succeeded(result, name) ? QS_CHECKED : QS_STOPPED;
}

enum qs_outcome qs_launch_job(const struct qs_pending_call *pending, const struct qs_job *job,
                              bool is_early)
{
    const struct qs_context *context = pending->cuda.context;
    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {job->header.blocks,
                             1,
                             1,
                             QS_THREADS,
                             1,
                             1,
                             .hStream = pending->call->stream,
                             &early,
                             is_early && context->kernels_wait};
    void *arguments[] = {(void *)job};
    return outcome_of(
        qs_driver.cuLaunchKernelEx(&config, kernel_for(context, job), arguments, NULL),
        "cuLaunchKernelEx");
}

struct node {
    CUfunction kernel;
    uint32_t blocks;
    const void *argument;
    const CUgraphNode *dependencies;
    size_t dependency_count;
    const CUgraphEdgeData *edges; /* null for ordinary ones */
};

static enum qs_outcome add(CUgraph graph, struct node node, CUgraphNode *added)
{
    void *arguments[] = {(void *)node.argument};
    /* The driver wants the rest of the union zeroed too. */
    CUgraphNodeParams parameters;
    memset(&parameters, 0, sizeof parameters);
    parameters.type = CU_GRAPH_NODE_TYPE_KERNEL;
    parameters.kernel = (CUDA_KERNEL_NODE_PARAMS_v3){
        node.kernel, node.blocks, 1, 1, QS_THREADS, 1, 1, .kernelParams = arguments};
    return outcome_of(qs_driver.cuGraphAddNode_v2(added, graph, node.dependencies, node.edges,
                                                  node.dependency_count, &parameters),
                      "cuGraphAddNode");
}

/* Makes the stream's next op wait for the node: for it alone, or for it too. */
static enum qs_outcome join(const struct qs_pending_call *pending, CUgraphNode node, unsigned how)
{
    return outcome_of(
        qs_driver.cuStreamUpdateCaptureDependencies_v2(pending->call->stream, &node, NULL, 1, how),
        "cuStreamUpdateCaptureDependencies");
}

/* Blocks that wait hold multiprocessors, which an op that communicates may need for another kernel.
 * A GEMM needs none once its own blocks have begun. */
static bool may_wait_beside(const struct qs_pending_call *pending, const struct qs_capture *capture)
{
    CUgraphNodeType type;
    return pending->call->op->kind == QS_OP_GEMM && pending->cuda.context->kernels_wait &&
           capture->dependency_count == 1 &&
           QS_ASK(cuGraphNodeGetType, capture->dependencies[0], &type) &&
           type == CU_GRAPH_NODE_TYPE_KERNEL;
}

static enum qs_outcome add_post_op(struct qs_pending_call *pending, CUgraph graph, CUgraphNode op)
{
    static const CUgraphEdgeData once_begun = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER,
                                               .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    const struct qs_context *context = pending->cuda.context;
    const struct qs_job *job = qs_launch_behind(&pending->plan, context->full_grid);
    if (!op)
        return qs_launch_job(pending, job, true);
    CUgraphNode added;
    struct node node = {kernel_for(context, job), job->header.blocks, job, &op, 1, &once_begun};
    enum qs_outcome outcome = add(graph, node, &added);
    return outcome == QS_CHECKED ? join(pending, added, CU_STREAM_SET_CAPTURE_DEPENDENCIES)
                                 : outcome;
}

static enum qs_outcome add_weight_probe(const struct qs_pending_call *pending, CUgraph graph,
                                        CUgraphNode pre_op)
{
    struct qs_weight_probe weight_probe = qs_weight_probe_of(&pending->plan);
    struct node node = {pending->cuda.context->weight_probe_kernel,
                        qs_window_tiles(&weight_probe.weight),
                        &weight_probe,
                        &pre_op,
                        1,
                        NULL};
    return add(graph, node, &pending->cuda.lease->last_weight_probe);
}

/* The pre-op launch gets the dependencies that the op had. It is added after the op, which would
 * otherwise wait for its multiprocessors, and joined only after the post-op launch. */
enum qs_outcome qs_add_nodes(struct qs_pending_call *pending)
{
    struct qs_cuda_call *cuda = &pending->cuda;
    struct qs_capture capture;
    if (!qs_query_capture(pending->call->stream, &capture) || !capture.graph)
        return QS_BAD_STREAM;
    CUgraphNode op =
        pending->plan.closes && may_wait_beside(pending, &capture) ? capture.dependencies[0] : NULL;

    const struct qs_job *job = qs_launch_beside(&pending->plan, cuda->context->full_grid);
    if (job->header.is_probed && cuda->lease->last_weight_probe)
        cuda->dependencies[cuda->dependency_count++] = cuda->lease->last_weight_probe;
    struct node node = {kernel_for(cuda->context, job),
                        job->header.blocks,
                        job,
                        cuda->dependencies,
                        cuda->dependency_count,
                        NULL};
    CUgraphNode pre_op;
    enum qs_outcome outcome = add(capture.graph, node, &pre_op);
    if (outcome != QS_CHECKED)
        return outcome;
    if (pending->plan.closes)
        outcome = add_post_op(pending, capture.graph, op);
    else if (job->header.is_probed)
        outcome = add_weight_probe(pending, capture.graph, pre_op);
    enum qs_outcome joined = join(pending, pre_op, CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
    return outcome == QS_CHECKED ? joined : outcome;
}
