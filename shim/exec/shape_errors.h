/* Reports the scales of a call that do not fit their data. */
#pragma once

#include "core/plan/plan.h"

/* The worst severity among them: QS_NOTE if there are none. */
enum qs_severity qs_misfit_severity(const struct qs_call *call);

/* Those from operand `first` on. In trap mode an error does not return. */
void qs_report_misfits(const struct qs_call *call, int first, const struct qs_plan *plan);
