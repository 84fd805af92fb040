/* Runs the checks on the GPU, in the caller's stream or in the graph that it is capturing. */
#include "dump/dump.h"
#include "dump/ledger.h"
#include "exec/context.h"
#include "exec/executor.h"
#include "process.h"

/* Blocks per multiprocessor. Beside an op, a check gets only what the op leaves free. */
enum { FULL_OCCUPANCY = 4, OCCUPANCY_BESIDE = 2 };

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
    if (!QS_ASK(cuStreamGetCaptureInfo_v3, stream, &capture->status, &capture->id, &capture->graph,
                &capture->dependencies, &edges, &capture->dependency_count))
        return false;
    if (capture->status != CU_STREAM_CAPTURE_STATUS_ACTIVE)
        capture->graph = NULL;
    return capture->status != CU_STREAM_CAPTURE_STATUS_INVALIDATED;
}

static CUfunction kernel_for(const struct qs_ticket *ticket)
{
    const struct qs_context *context = ticket->cuda.context;
    return qs_is_plain(&ticket->plan.job) ? context->plain_kernel : context->general_kernel;
}

static uint32_t full_grid(const struct qs_ticket *ticket)
{
    return ticket->cuda.context->multiprocessors * FULL_OCCUPANCY;
}

/* A capture that the host broke is no failure of the shim's. */
static enum qs_outcome outcome_of(CUresult result, const char *name)
{
    if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return QS_BAD_STREAM;
    return qs_driver_succeeded(result, name) ? QS_CHECKED : QS_STOPPED;
}

static enum qs_outcome launch(const struct qs_ticket *ticket, const struct qs_job *job)
{
    /* A closing launch may be set up while the op still runs: its kernel waits for the op's end. */
    CUlaunchAttribute early = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                               .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig config = {job->header.blocks,
                             1,
                             1,
                             QS_LANES,
                             1,
                             1,
                             .hStream = ticket->call->stream,
                             &early,
                             ticket->cuda.beside && ticket->cuda.context->kernels_wait};
    void *arguments[] = {(void *)job};
    return outcome_of(qs_driver.cuLaunchKernelEx(&config, kernel_for(ticket), arguments, NULL),
                      "cuLaunchKernelEx");
}

static enum qs_outcome launch_behind(struct qs_ticket *ticket)
{
    return ticket->plan.closes ? launch(ticket, qs_launch_behind(&ticket->plan, full_grid(ticket)))
                               : QS_CHECKED;
}

/* The opening launch gets the dependencies that the op had. It is added after the op, which would
 * otherwise wait for its multiprocessors, and joined only after the closing launch. */
static enum qs_outcome add_beside(struct qs_ticket *ticket)
{
    struct qs_cuda_call *cuda = &ticket->cuda;
    CUstream stream = ticket->call->stream;
    struct capture capture;
    if (!query_capture(stream, &capture) || !capture.graph)
        return QS_BAD_STREAM;

    const struct qs_job *job = qs_launch_beside(
        &ticket->plan, cuda->context->multiprocessors * OCCUPANCY_BESIDE, full_grid(ticket));
    void *arguments[] = {(void *)job};
    CUDA_KERNEL_NODE_PARAMS parameters = {
        kernel_for(ticket), job->header.blocks, 1, 1, QS_LANES, 1, 1, .kernelParams = arguments};
    CUgraphNode node;
    enum qs_outcome outcome =
        outcome_of(qs_driver.cuGraphAddKernelNode_v2(&node, capture.graph, cuda->dependencies,
                                                     cuda->dependency_count, &parameters),
                   "cuGraphAddKernelNode");
    if (outcome != QS_CHECKED)
        return outcome;
    outcome = launch_behind(ticket);
    enum qs_outcome joined =
        outcome_of(qs_driver.cuStreamUpdateCaptureDependencies_v2(
                       stream, &node, NULL, 1, CU_STREAM_ADD_CAPTURE_DEPENDENCIES),
                   "cuStreamUpdateCaptureDependencies");
    return outcome == QS_CHECKED ? joined : outcome;
}

static enum qs_outcome open_in_context(struct qs_ticket *ticket)
{
    struct qs_cuda_call *cuda = &ticket->cuda;
    struct qs_plan *plan = &ticket->plan;
    struct qs_job_header *header = &plan->job.header;
    struct capture capture;
    if (!query_capture(ticket->call->stream, &capture))
        return QS_BAD_STREAM;
    struct qs_lease *lease =
        qs_scratch_for(&cuda->context->scratch, ticket->call->stream, capture.graph, capture.id);
    if (!lease)
        return QS_OVER_LIMIT;
    if (qs_process_stopped())
        return QS_STOPPED;
    header->generation = cuda->context->generation;
    if (cuda->context->desk && qs_dump_is_pending()) {
        header->desk = cuda->context->desk;
        qs_ledger_add(ticket->call, header, cuda->context->desk_on_host,
                      capture.graph ? &lease->calls : NULL);
    }
    header->scratch = lease->slot;
    header->memory = cuda->context->memory;
    header->mailbox = cuda->context->mailbox;
    header->in_graph = capture.graph != NULL;

    cuda->beside =
        capture.graph && !plan->in_front && capture.dependency_count <= QS_MAX_BESIDE_DEPENDENCIES;
    if (!cuda->beside)
        return launch(ticket, qs_launch_in_front(plan, full_grid(ticket)));
    cuda->dependency_count = capture.dependency_count;
    for (size_t i = 0; i < capture.dependency_count; i++)
        cuda->dependencies[i] = capture.dependencies[i];
    return QS_CHECKED;
}

/* A call that was opened is closed even if checking has stopped since. If that fails, half of its
 * checks may be in a graph, and would leave their tickets to the next replay's first call. */
static enum qs_outcome close_in_context(struct qs_ticket *ticket)
{
    const struct qs_job_header *header = &ticket->plan.job.header;
    enum qs_outcome outcome = ticket->cuda.beside ? add_beside(ticket) : launch_behind(ticket);
    if (outcome == QS_STOPPED && header->in_graph)
        qs_driver.cuMemsetD8Async((CUdeviceptr)header->scratch, 0, sizeof *header->scratch,
                                  ticket->call->stream);
    return outcome;
}

static enum qs_outcome in_context(struct qs_ticket *ticket,
                                  enum qs_outcome (*step)(struct qs_ticket *))
{
    bool pushed = qs_context_enter(ticket->cuda.context->handle);
    enum qs_outcome outcome = step(ticket);
    qs_context_leave(pushed);
    return outcome;
}

static enum qs_outcome open_call(struct qs_ticket *ticket)
{
    enum qs_outcome outcome = qs_context_of(ticket->call, &ticket->cuda.context);
    return outcome == QS_CHECKED ? in_context(ticket, open_in_context) : outcome;
}

static enum qs_outcome close_call(struct qs_ticket *ticket, bool op_succeeded)
{
    /* Arguments that the library refused are not left in a graph to be read. */
    if (ticket->cuda.beside && !op_succeeded)
        return QS_REJECTED;
    qs_ledger_update(ticket->call, &ticket->plan.job.header);
    return in_context(ticket, close_in_context);
}

const struct qs_executor qs_cuda_executor = {open_call, close_call, qs_contexts_forget};
