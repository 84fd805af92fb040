/* Takes a call through the plan to an executor, and counts how it ended. */
#include "check.h"

#include <errno.h>

#include "options.h"
#include "plan/comparisons.h"
#include "plan/misfits.h"
#include "process.h"
#include "report/reporter.h"

static _Thread_local bool inside_checked_call;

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
    return !inside_checked_call;
}

void qs_unchecked(struct qs_op *op, enum qs_outcome why)
{
    int host_errno = errno;
    qs_reporter_start();
    qs_coverage_count(op, why);
    errno = host_errno;
}

void qs_before(const struct qs_call *call, struct qs_ticket *ticket)
{
    int host_errno = errno;
    qs_reporter_start();
    ticket->call = call;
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
    inside_checked_call = ticket->outcome == QS_CHECKED;
    errno = host_errno;
}

void qs_after(struct qs_ticket *ticket, bool succeeded)
{
    int host_errno = errno;
    inside_checked_call = false;
    if (ticket->outcome == QS_CHECKED) {
        enum qs_outcome results = QS_CHECKED;
        if (ticket->call->expects_results && ticket->call->results_outcome == QS_CHECKED)
            qs_report_misfits(ticket->call, ticket->plan.operands_seen, &ticket->plan);
        if (!succeeded)
            qs_plan_drop_outputs(&ticket->plan);
        else if (ticket->call->expects_results)
            results = ticket->call->results_outcome == QS_CHECKED
                          ? qs_plan_new_operands(ticket->call, &ticket->plan)
                          : ticket->call->results_outcome;
        if (succeeded && results == QS_CHECKED)
            results = qs_plan_comparisons(ticket->call, &ticket->plan);
        ticket->outcome = ticket->executor->close(ticket, succeeded);
        if (ticket->outcome == QS_CHECKED)
            ticket->outcome = results;
    }
    if (ticket->outcome == QS_CHECKED && !succeeded)
        ticket->outcome = QS_REJECTED;
    if (!ticket->counted)
        qs_coverage_count(ticket->call->op, ticket->outcome);
    errno = host_errno;
}
