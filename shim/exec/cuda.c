/* Runs the checks on the GPU, in the caller's stream or in the graph that it is capturing. */
#include "exec/context.h"
#include "exec/executor.h"
#include "process.h"
#include "run.h"

QS_EXPORT int qs_tune[16] = {0, 132, 0, 0, 0, 0, 528, 1, 0, 0};

enum { BLOCKS_PER_MULTIPROCESSOR = 4 };

struct capture {
    CUstreamCaptureStatus status;
    cuuint64_t id;
    CUgraph graph; /* null outside a capture */
    const CUgraphNode *dependencies;
    size_t dependency_count;
};

static bool query_capture(CUstream stream, struct capture *capture)
{
    /* Without somewhere to put edge data, the query fails if there is any. */
    const CUgraphEdgeData *edges;
    if (qs_driver.cuStreamGetCaptureInfo_v3(stream, &capture->status, &capture->id, &capture->graph,
                                            &capture->dependencies, &edges,
                                            &capture->dependency_count) != CUDA_SUCCESS)
        return false;
    if (capture->status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        capture->graph = NULL;
    return capture->status != CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

static uint32_t blocks_for(uint64_t tiles, int limit)
{
    return tiles == 0 ? 1 : tiles < (uint64_t)limit ? (uint32_t)tiles : (uint32_t)limit;
}

static CUfunction kernel_for(const struct qs_ticket *ticket)
{
    const struct qs_context *context = ticket->cuda.context;
    return ticket->plan.operand_count <= QS_SHORT_JOB_OPERANDS && !qs_tune[10]
               ? context->short_kernel
               : context->long_kernel;
}

/* A capture that the host broke is no failure of the shim's. */
static enum qs_outcome outcome_of(CUresult result, const char *name)
{
    if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return QS_BAD_STREAM;
    return qs_driver_succeeded(result, name) ? QS_CHECKED : QS_STOPPED;
}

static enum qs_outcome launch(const struct qs_ticket *ticket, const struct qs_job *job,
                              uint32_t blocks)
{
    CUlaunchAttribute attrs[2];
    int n = 0;
    if (qs_tune[2] && (!job->header.opens || qs_tune[4])) {
        attrs[n].id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        attrs[n++].value.programmaticStreamSerializationAllowed = 1;
    }
    if (qs_tune[9] & 2) {
        attrs[n].id = CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        attrs[n++].value.sharedMemCarveout = 100;
    }
    CUlaunchConfig config = {blocks, 1, 1, QS_LANES, 1, 1, .hStream = ticket->call->stream,
                             attrs,  n};
    void *arguments[] = {(void *)job};
    return outcome_of(qs_driver.cuLaunchKernelEx(&config, kernel_for(ticket), arguments, NULL),
                      "cuLaunchKernelEx");
}

static _Thread_local CUgraphNode tnode;
static enum qs_outcome add_beside(struct qs_ticket *ticket)
{
    struct qs_cuda_call *cuda = &ticket->cuda;
    struct capture capture;
    if (!query_capture(ticket->call->stream, &capture) || !capture.graph)
        return QS_BAD_STREAM;

    uint64_t tiles = qs_plan_opening_tiles(&ticket->plan, false);
    void *arguments[] = {(void *)qs_plan_opening(&ticket->plan, cuda->closing_blocks)};
    CUDA_KERNEL_NODE_PARAMS parameters = {kernel_for(ticket),
                                          blocks_for(qs_divide_up(tiles, qs_tune[7]), qs_tune[1]),
                                          1,
                                          1,
                                          QS_LANES,
                                          1,
                                          1,
                                          .kernelParams = arguments};
    enum qs_outcome o =
        outcome_of(qs_driver.cuGraphAddKernelNode_v2(&tnode, capture.graph, cuda->dependencies,
                                                     cuda->dependency_count, &parameters),
                   "cuGraphAddKernelNode");
    CUkernelNodeAttrValue v;
    if (qs_tune[5]) {
        v.priority = -3;
        QS_MUST(cuGraphKernelNodeSetAttribute, tnode, CU_LAUNCH_ATTRIBUTE_PRIORITY, &v);
    }
    if (qs_tune[9] & 1) {
        v.sharedMemCarveout = 100;
        QS_MUST(cuGraphKernelNodeSetAttribute, tnode,
                CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, &v);
    }
    return o;
}

static enum qs_outcome open_in_context(struct qs_ticket *ticket)
{
    struct qs_cuda_call *cuda = &ticket->cuda;
    struct qs_plan *plan = &ticket->plan;
    struct qs_job_header *header = &plan->job.header;
    struct capture capture;
    if (!query_capture(ticket->call->stream, &capture))
        return QS_BAD_STREAM;
    header->scratch =
        qs_scratch_for(&cuda->context->scratch, ticket->call->stream, capture.graph, capture.id);
    if (!header->scratch)
        return QS_OVER_LIMIT;
    header->memory = cuda->context->memory;
    header->mailbox = cuda->context->mailbox;
    header->in_graph = capture.graph != NULL;
    if (qs_tune[8] & 1) {
        plan->closes = false;
        header->written = 0;
    }
    if (qs_tune[8] & 4)
        header->sampled = 0;

    int limit = cuda->context->multiprocessors * BLOCKS_PER_MULTIPROCESSOR;
    cuda->closing_blocks = blocks_for(qs_plan_closing_tiles(plan), qs_tune[6]);
    cuda->beside =
        capture.graph && !plan->in_front && capture.dependency_count <= QS_MAX_BESIDE_DEPENDENCIES;
    if (cuda->beside) {
        cuda->dependency_count = capture.dependency_count;
        for (size_t i = 0; i < capture.dependency_count; i++)
            cuda->dependencies[i] = capture.dependencies[i];
        if (qs_tune[0])
            return add_beside(ticket);
        return QS_CHECKED;
    }
    uint32_t blocks = blocks_for(qs_plan_opening_tiles(plan, plan->first_run), limit);
    return launch(ticket, qs_plan_opening(plan, cuda->closing_blocks), blocks);
}

static enum qs_outcome close_in_context(struct qs_ticket *ticket)
{
    struct qs_cuda_call *cuda = &ticket->cuda;
    struct qs_plan *plan = &ticket->plan;
    if (cuda->beside && qs_tune[4]) {
        uint32_t b = blocks_for(qs_plan_opening_tiles(plan, false) + qs_plan_closing_tiles(plan),
                                qs_tune[6]);
        plan->closes = false;
        plan->inputs |= plan->job.header.written;
        return launch(ticket, qs_plan_opening(plan, 0), b);
    }
    if (cuda->beside && (qs_tune[8] & 2)) {
        plan->job.header.traps = true;
        cuda->beside = false;
    }
    if (cuda->beside && !qs_tune[0])
        add_beside(ticket);
    if (cuda->beside && !qs_tune[3])
        QS_MUST(cuStreamUpdateCaptureDependencies_v2, ticket->call->stream, &tnode, NULL, 1,
                CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
    enum qs_outcome o = QS_CHECKED;
    if (plan->closes)
        o = launch(ticket, qs_plan_closing(plan, cuda->closing_blocks), cuda->closing_blocks);
    if (cuda->beside && qs_tune[3])
        QS_MUST(cuStreamUpdateCaptureDependencies_v2, ticket->call->stream, &tnode, NULL, 1,
                CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
    return o;
}

static enum qs_outcome in_context(struct qs_ticket *ticket,
                                  enum qs_outcome (*step)(struct qs_ticket *))
{
    bool pushed = qs_context_enter(ticket->cuda.context->handle);
    enum qs_outcome outcome = qs_process_stopped() ? QS_STOPPED : step(ticket);
    qs_context_leave(pushed);
    return outcome;
}

static enum qs_outcome open_call(struct qs_ticket *ticket)
{
    if (qs_tune[11])
        return QS_STOPPED;
    enum qs_outcome outcome = qs_context_of(ticket->call, &ticket->cuda.context);
    return outcome == QS_CHECKED ? in_context(ticket, open_in_context) : outcome;
}

static enum qs_outcome close_call(struct qs_ticket *ticket, bool op_succeeded)
{
    /* Arguments that the library refused are not left in a graph to be read. */
    if (ticket->cuda.beside && !op_succeeded)
        return QS_REJECTED;
    return in_context(ticket, close_in_context);
}

const struct qs_executor qs_cuda_executor = {open_call, close_call, qs_contexts_forget};
