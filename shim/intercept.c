/* Runs a hooked call: plans its checks, hands them to an executor, and counts the outcome. */
#include "shim/intercept.h"

#include <errno.h>

#include "base/runtime.h"
#include "core/options.h"
#include "core/sites/recent_writes.h"
#include "shim/init.h"
#include "shim/python/engine.h"
#include "shim/report/gaps.h"
#include "shim/report/reporter.h"
#include "shim/stack.h"

/* Hooks nest. An op that cannot be checked leaves no gap if all the calls that it makes are
 * checked, and unchecked calls inside it add no second gap. */
static _Thread_local struct {
    bool inside_checked_call, inside_gap, is_prepared;
    uint32_t checked, unchecked; /* GEMMs, MoE ops, KV writes and attention */
    uint32_t captured_ops;       /* that may have been given checks, or told to a capture */
} thread;

void qs_report_if_stopped(void)
{
    if (!qs_process_stopped())
        return;
    int host_errno = errno;
    qs_reporter_start();
    errno = host_errno;
}

bool qs_should_check(void)
{
    if (!qs_process_enabled())
        return false;
    qs_report_if_stopped();
    return !thread.inside_checked_call;
}

bool qs_launch_is_prepared(void)
{
    bool is_prepared = thread.is_prepared;
    thread.is_prepared = false;
    return is_prepared;
}

static void open_call(struct qs_pending_call *pending)
{
    const struct qs_call *call = pending->call;
    pending->executor = call->on_gpu ? &qs_cuda_executor : &qs_host_executor;
    pending->plan.site_calls = 0;
    pending->outcome = qs_process_stopped() ? QS_STOPPED : qs_plan_call(call, &pending->plan);
    /* A trap may end the process before the op, and its summary must count this call. */
    pending->counted = qs_options.trap && ((pending->outcome == QS_CHECKED && !call->on_gpu) ||
                                           qs_shape_severity(call) == QS_ERROR);
    if (pending->counted)
        qs_coverage_count(call->op, pending->outcome);
    qs_report_shape_mismatches(call, 0, &pending->plan);
    if (pending->outcome == QS_CHECKED)
        pending->outcome = pending->executor->open(pending);
}

static void before_op(const struct qs_call *call, enum qs_outcome described,
                      struct qs_pending_call *pending)
{
    pending->call = call->op ? call : NULL;
    thread.inside_checked_call = call->is_skipped_warm_up;
    if (!call->op)
        return;
    qs_reporter_start();
    if (qs_options.arm == QS_ARM_AUTO)
        qs_look_for_engine();
    pending->outcome = described;
    pending->counted = false;
    pending->is_described = described == QS_CHECKED;
    if (pending->is_described)
        open_call(pending);
    pending->was_inside_gap = thread.inside_gap;
    pending->checked_before = thread.checked;
    pending->unchecked_before = thread.unchecked;
    thread.inside_gap |= qs_leaves_gap(call, pending->outcome);
    thread.inside_checked_call = pending->outcome == QS_CHECKED;
}

static enum qs_outcome close_call(struct qs_pending_call *pending, bool succeeded)
{
    const struct qs_call *call = pending->call;
    enum qs_outcome results = call->results_outcome;
    bool has_outputs = succeeded && results != QS_RESIZED;
    if (call->expects_results && results == QS_CHECKED)
        qs_report_shape_mismatches(call, pending->plan.operands_seen, &pending->plan);
    if (!has_outputs)
        qs_plan_drop_outputs(&pending->plan);
    else if (call->expects_results && results == QS_CHECKED)
        results = qs_plan_new_operands(call, &pending->plan);
    if (has_outputs && results == QS_CHECKED)
        results = qs_plan_after_op(call, &pending->plan);
    enum qs_outcome outcome = pending->executor->close(pending, has_outputs);
    if (outcome != QS_CHECKED && outcome != QS_REJECTED)
        return outcome;
    return succeeded ? results : QS_REJECTED;
}

/* A call whose stream is unknown is assumed to be captured into a graph. */
static bool may_replay(const struct qs_pending_call *pending)
{
    const struct qs_call *call = pending->call;
    if (!qs_gap_hangs_on_replay(call->op))
        return false;
    if (!pending->is_described && !call->is_placed)
        return true;
    return call->on_gpu && qs_may_be_capturing(call->stream);
}

static void note_gap(const struct qs_pending_call *pending)
{
    bool is_covered =
        thread.checked != pending->checked_before && thread.unchecked == pending->unchecked_before;
    thread.unchecked += !is_covered;
    if (!is_covered && !pending->was_inside_gap &&
        qs_gap_note_call(pending->call->op, pending->outcome, may_replay(pending)))
        qs_reporter_flush();
}

static void after_op(struct qs_pending_call *pending, bool succeeded)
{
    const struct qs_call *call = pending->call;
    thread.inside_checked_call = false;
    if (!call)
        return;
    int host_errno = errno;
    thread.inside_gap = pending->was_inside_gap;
    if (pending->outcome == QS_CHECKED)
        pending->outcome = close_call(pending, succeeded);
    if (call->op && !pending->counted)
        qs_coverage_count(call->op, pending->outcome);
    thread.is_prepared = pending->is_described && call->traits.prepares;
    if (call->op && pending->outcome == QS_CHECKED) {
        thread.checked += call->op->work == QS_WORK_MAIN;
        qs_reporter_note_checked_call();
        qs_note_outputs(call);
    } else if (call->op && succeeded && qs_leaves_gap(call, pending->outcome)) {
        note_gap(pending);
    }
    errno = host_errno;
}

/* A captured call that is not checked, and whose hook can say what it writes. A call that it is
 * nested in is then not told of, since two ops cannot share a node. */
struct noted_call {
    struct qs_unchecked_writes writes;
    struct qs_op_start start;
    uint32_t captured_ops; /* the thread's, with this one */
};

static bool begin_noted_call(const struct qs_hook *hook, struct noted_call *noted)
{
    struct qs_capture_state capture;
    noted->writes = (struct qs_unchecked_writes){.ranges = &qs_writes_of_op->ranges};
    if (!(hook->allocates_nothing || qs_sees_allocations()) ||
        !hook->describe_writes(hook->context, &noted->writes) ||
        !qs_query_capture(noted->writes.stream, &capture) ||
        !qs_note_op_start(&capture, &noted->start))
        return false;
    noted->captured_ops = ++thread.captured_ops;
    return true;
}

static void end_noted_call(const struct qs_hook *hook, struct noted_call *noted)
{
    int host_errno = errno;
    if (thread.captured_ops == noted->captured_ops &&
        (!hook->describe_result_writes ||
         hook->describe_result_writes(hook->context, &noted->writes))) {
        struct qs_captured_op op = {.scheduled.writes = *noted->writes.ranges,
                                    .scheduled.hides = qs_time_hidden_by(NULL, NULL),
                                    .start = noted->start};
        qs_note_captured_op(noted->writes.stream, &op);
    }
    errno = host_errno;
}

static void check_and_forward(void *argument)
{
    struct qs_hook *hook = argument;
    /* Both are large, so only the fields that are read of an undescribed call are set. */
    struct qs_call call;
    struct qs_pending_call pending;
    call.op = NULL;
    call.stream = NULL;
    call.is_skipped_warm_up = false;
    call.on_gpu = call.is_placed = call.has_low_precision = call.has_byte_matrix = false;
    call.results_outcome = QS_CHECKED;

    int host_errno = errno;
    pending.writes.is_known = pending.writes.ranges.is_all = false;
    pending.writes.ranges.count = 0;
    hook->outer_writes = qs_writes_of_op;
    qs_writes_of_op = qs_some_stream_captures() ? &pending.writes : NULL;
    enum qs_outcome described = hook->describe(hook->context, &call);
    pending.writes.is_known &= hook->allocates_nothing || qs_sees_allocations();
    before_op(&call, described, &pending);
    struct noted_call noted;
    bool is_noted = qs_writes_of_op && hook->describe_writes && begin_noted_call(hook, &noted);
    /* What any other call allocates counts for the one that it is nested in. */
    if (described == QS_CHECKED)
        thread.captured_ops++;
    else if (!is_noted)
        qs_writes_of_op = hook->outer_writes;
    errno = host_errno;

    hook->pending = &pending;
    bool succeeded = !hook->forward || hook->forward(hook->context);
    hook->pending = NULL;

    if (succeeded && described == QS_CHECKED && hook->describe_results) {
        host_errno = errno;
        hook->describe_results(hook->context, &call);
        errno = host_errno;
    }
    if (succeeded && is_noted)
        end_noted_call(hook, &noted);
    qs_writes_of_op = hook->outer_writes;
    after_op(&pending, succeeded);
}

void qs_intercept(struct qs_hook *hook)
{
    if (qs_should_check())
        qs_with_stack(check_and_forward, hook);
    else if (hook->forward)
        hook->forward(hook->context);
}

void qs_intercept_unwind(struct qs_hook *hook)
{
    if (!hook->pending)
        return;
    qs_writes_of_op = hook->outer_writes;
    after_op(hook->pending, false);
}
