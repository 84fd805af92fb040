/* Runs the checks on the GPU, in the caller's stream or in the graph that it is capturing. */
#include "base/runtime.h"
#include "core/plan/product.h"
#include "shim/dump/dump.h"
#include "shim/dump/saved_calls.h"
#include "shim/exec/executor.h"
#include "shim/exec/launch.h"

/* An eager launch costs the host more than its checks cost the GPU, so one serves for both ends.
 * Behind a GEMM, it may also be spared a large input. A site's first run is checked in front, since
 * an op may not survive a bad weight. The scheduler can put a job in front of an op only if it can
 * tell which nodes are the op's. */
static enum qs_placement place(const struct qs_call *call, const struct qs_plan *plan,
                               const struct qs_capture_state *capture, struct qs_op_start *start)
{
    if (!capture->graph) {
        bool pays_to_wait =
            plan->closes || (qs_has_large_input(call, plan) && !plan->job.header.op_asserts);
        return pays_to_wait && !plan->first_run && !plan->in_front ? QS_BEHIND : QS_IN_FRONT;
    }
    bool is_serial = plan->job.header.traps || (plan->in_front && capture->dependency_count != 1);
    if (!is_serial && qs_note_op_start(capture, start))
        return QS_SCHEDULED;
    qs_note_launch_in_capture(capture->id);
    return QS_IN_FRONT;
}

static enum qs_outcome launch(struct qs_pending_call *pending,
                              const struct qs_job_list *(*job)(struct qs_plan *, uint32_t budget))
{
    const struct qs_context *context = pending->cuda.context;
    return qs_launch_checks(context, pending->call->stream, job(&pending->plan, context->full_grid),
                            job == qs_launch_once);
}

static enum qs_outcome open_in_context(struct qs_pending_call *pending)
{
    struct qs_cuda_call *cuda = &pending->cuda;
    struct qs_plan *plan = &pending->plan;
    struct qs_job_header *header = &plan->job.header;
    struct qs_capture_state capture;
    if (!qs_query_capture(pending->call->stream, &capture))
        return QS_BAD_STREAM;
    struct qs_lease *lease =
        qs_scratch_for(&cuda->context->scratch, pending->call->stream, capture.graph, capture.id);
    if (!lease)
        return QS_OVER_LIMIT;
    if (qs_process_stopped())
        return QS_STOPPED;
    header->generation = cuda->context->generation;
    if (cuda->context->dump_buffer && qs_dump_is_pending()) {
        header->dump_buffer = cuda->context->dump_buffer;
        qs_saved_calls_add(pending->call, header, cuda->context->dump_buffer_on_host,
                           capture.graph ? &lease->calls : NULL);
    }
    header->scratch = lease->slot;
    qs_plan_attach(plan, cuda->context->memory, cuda->context->mailbox);
    qs_plan_attach_recorder(plan, cuda->context->recorder, cuda->context->ring);
    header->in_graph = capture.graph != NULL;
    qs_plan_for_assertion(plan);

    cuda->placement = place(pending->call, plan, &capture, &cuda->start);
    return cuda->placement == QS_IN_FRONT ? launch(pending, qs_launch_in_front) : QS_CHECKED;
}

static enum qs_outcome leave_to_scheduler(struct qs_pending_call *pending)
{
    const struct qs_call *call = pending->call;
    struct qs_checks_of_op *checks = malloc(sizeof *checks);
    if (!checks)
        return QS_STOPPED;
    struct qs_captured_op op = {{qs_all_writes(&pending->writes, call), checks, call->op->kind,
                                 qs_time_hidden_by(call, &pending->plan)},
                                pending->cuda.context,
                                .start = pending->cuda.start};
    checks->plan = pending->plan;
    qs_find_job_reads(call, &checks->plan, &op.scheduled.writes, &checks->reads);
    return qs_note_captured_op(call->stream, &op);
}

static enum qs_outcome follow_op(struct qs_pending_call *pending)
{
    /* A large input's scan would move behind the op. */
    if (pending->cuda.placement == QS_BEHIND ||
        (pending->cuda.placement == QS_SCHEDULED && !qs_graphs_keep_topology()))
        qs_rely_on_product(pending->call, &pending->plan);
    if (pending->cuda.placement == QS_SCHEDULED)
        return leave_to_scheduler(pending);
    if (pending->cuda.placement == QS_BEHIND)
        return launch(pending, qs_launch_once);
    return pending->plan.closes ? launch(pending, qs_launch_behind) : QS_CHECKED;
}

/* A call that was opened is closed even if checking has stopped since. If that fails, half of its
 * checks may be in a graph, and would leave their tallies to the next replay's first call. */
static enum qs_outcome close_in_context(struct qs_pending_call *pending)
{
    const struct qs_job_header *header = &pending->plan.job.header;
    enum qs_outcome outcome = follow_op(pending);
    if (outcome == QS_STOPPED && header->in_graph && pending->cuda.placement == QS_IN_FRONT)
        qs_driver.cuMemsetD8Async((CUdeviceptr)header->scratch, 0, sizeof *header->scratch,
                                  pending->call->stream);
    return outcome;
}

static enum qs_outcome in_context(struct qs_pending_call *pending,
                                  enum qs_outcome (*step)(struct qs_pending_call *))
{
    bool pushed = qs_context_enter(pending->cuda.context->handle);
    enum qs_outcome outcome = step(pending);
    qs_context_leave(pushed);
    return outcome;
}

static enum qs_outcome open_call(struct qs_pending_call *pending)
{
    enum qs_outcome outcome = qs_context_of(pending->call, &pending->cuda.context);
    return outcome == QS_CHECKED ? in_context(pending, open_in_context) : outcome;
}

static enum qs_outcome close_call(struct qs_pending_call *pending, bool op_succeeded)
{
    /* Arguments that the library refused are not read, unless that has been done. */
    if (pending->cuda.placement != QS_IN_FRONT && !op_succeeded)
        return QS_REJECTED;
    qs_saved_calls_update(pending->call, &pending->plan.job.header);
    return in_context(pending, close_in_context);
}

const struct qs_executor qs_cuda_executor = {.open = open_call, .close = close_call};
