/* Takes a call through the plan to an executor, and counts how it ended. */
#include "shim/intercept.h"

#include <errno.h>

#include "base/runtime.h"
#include "core/arming.h"
#include "core/checks/quantizer/plan.h"
#include "core/options.h"
#include "shim/exec/nodes.h"
#include "shim/exec/shape_errors.h"
#include "shim/init.h"
#include "shim/python/engine.h"
#include "shim/report/gaps.h"
#include "shim/report/reporter.h"

/* Hooks nest. An op that cannot be checked is no gap if the calls that it makes are, and those that
 * are not add no gap of their own. */
static _Thread_local struct {
    bool inside_checked_call, inside_gap, is_prepared;
    uint32_t checked, unchecked; /* GEMMs, MoE ops, KV writes and attention */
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

static void open_call(struct qs_ticket *ticket)
{
    const struct qs_call *call = ticket->call;
    ticket->executor = call->on_gpu ? &qs_cuda_executor : &qs_host_executor;
    ticket->plan.site_calls = 0;
    ticket->outcome = qs_process_stopped() ? QS_STOPPED : qs_plan_call(call, &ticket->plan);
    /* A trap may end the process before the op, and its summary must count this call. */
    ticket->counted = qs_options.trap && ((ticket->outcome == QS_CHECKED && !call->on_gpu) ||
                                          qs_misfit_severity(call) == QS_ERROR);
    if (ticket->counted)
        qs_coverage_count(call->op, ticket->outcome);
    qs_report_misfits(call, 0, &ticket->plan);
    if (ticket->outcome == QS_CHECKED)
        ticket->outcome = ticket->executor->open(ticket);
}

void qs_before(const struct qs_call *call, enum qs_outcome described, struct qs_ticket *ticket)
{
    ticket->call = call->op ? call : NULL;
    if (!call->op)
        return;
    int host_errno = errno;
    qs_reporter_start();
    qs_look_for_engine();
    ticket->outcome = described;
    ticket->counted = false;
    ticket->is_described = described == QS_CHECKED;
    if (ticket->is_described)
        open_call(ticket);
    ticket->was_inside_gap = thread.inside_gap;
    ticket->checked_before = thread.checked;
    ticket->unchecked_before = thread.unchecked;
    thread.inside_gap |= qs_leaves_gap(call, ticket->outcome);
    thread.inside_checked_call = ticket->outcome == QS_CHECKED;
    errno = host_errno;
}

static enum qs_outcome close_call(struct qs_ticket *ticket, bool succeeded)
{
    const struct qs_call *call = ticket->call;
    enum qs_outcome results = call->results_outcome;
    bool has_outputs = succeeded && results != QS_RESIZED;
    if (call->expects_results && results == QS_CHECKED)
        qs_report_misfits(call, ticket->plan.operands_seen, &ticket->plan);
    if (!has_outputs)
        qs_plan_drop_outputs(&ticket->plan);
    else if (call->expects_results && results == QS_CHECKED)
        results = qs_plan_new_operands(call, &ticket->plan);
    if (has_outputs && results == QS_CHECKED)
        results = qs_plan_comparisons(call, &ticket->plan);
    enum qs_outcome outcome = ticket->executor->close(ticket, has_outputs);
    if (outcome != QS_CHECKED && outcome != QS_REJECTED)
        return outcome;
    return succeeded ? results : QS_REJECTED;
}

/* Where that cannot be told, the call is taken to be in a graph. */
static bool may_replay(const struct qs_ticket *ticket)
{
    const struct qs_call *call = ticket->call;
    if (!ticket->is_described && !call->is_placed)
        return true;
    return call->on_gpu && qs_may_be_capturing(call->stream);
}

static void note_gap(const struct qs_ticket *ticket)
{
    bool is_covered =
        thread.checked != ticket->checked_before && thread.unchecked == ticket->unchecked_before;
    thread.unchecked += !is_covered;
    if (!is_covered && !ticket->was_inside_gap &&
        qs_gap_note_call(ticket->call->op, ticket->outcome, !qs_armed() && may_replay(ticket)))
        qs_reporter_flush();
}

void qs_after(struct qs_ticket *ticket, bool succeeded)
{
    const struct qs_call *call = ticket->call;
    if (!call)
        return;
    int host_errno = errno;
    thread.inside_checked_call = false;
    thread.inside_gap = ticket->was_inside_gap;
    if (ticket->outcome == QS_CHECKED)
        ticket->outcome = close_call(ticket, succeeded);
    if (call->op && !ticket->counted)
        qs_coverage_count(call->op, ticket->outcome);
    thread.is_prepared = ticket->is_described && call->traits.prepares;
    if (call->op && ticket->outcome == QS_CHECKED) {
        thread.checked += call->op->work == QS_WORK_MAIN;
        qs_reporter_note_checked_call();
    } else if (call->op && succeeded && qs_leaves_gap(call, ticket->outcome)) {
        note_gap(ticket);
    }
    errno = host_errno;
}
