/* Shapes are known on the host and frozen by a capture, so these findings need no kernel, and no
 * arming: a warm-up has the real shapes. */
#include "shim/exec/executor.h"

_Static_assert(sizeof(struct qs_expectation) <= sizeof(((struct qs_record *)0)->values),
               "an expectation travels in a record's values");

void qs_report_shape_mismatches(const struct qs_call *call, int first, const struct qs_plan *plan)
{
    for (int i = first; plan->site_calls && i < call->count; i++) {
        const struct qs_call_operand *operand = &call->operands[i];
        const struct qs_shape_mismatch *shape_mismatch = &operand->shape_mismatch;
        if (shape_mismatch->cause == QS_FITS)
            continue;
        struct qs_record record = {
            .site = plan->job.header.site,
            .run = plan->site_calls,
            .count = qs_elements_from(&shape_mismatch->passed, 0),
            .element = {.label = {operand->name, operand->role, operand->view.format},
                        .shape = shape_mismatch->passed,
                        .zone = QS_IN_LIVE},
            .suspect.shape = shape_mismatch->basis,
            .slot = -1,
            .has_tactic = call->traits.has_tactic,
            .tactic = call->traits.tactic,
            .detail = shape_mismatch->cause,
            .check = QS_CHECK_SCALE_SHAPE,
            .kind = QS_FOUND_SCALE_SHAPE,
            .severity = qs_severity_of_mismatch(shape_mismatch)};
        memcpy(record.values, &shape_mismatch->expected, sizeof shape_mismatch->expected);
        qs_host_publish(&record);
    }
}
