/* A dense product passes on any NaN or infinity in its factors. So behind the op, a look at its
 * output spares reading a factor that is large. */
#pragma once

#include "core/plan/job_plan.h"

/* Before the op. Whether checks behind it may get by without reading its input. */
bool qs_has_large_input(const struct qs_call *call, const struct qs_plan *plan);

/* After the op, if none of its checks has been launched. If that sets the job's `column`, they
 * must all run behind the op. */
void qs_rely_on_product(const struct qs_call *call, struct qs_plan *plan);
