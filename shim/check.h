/* What a hook calls around the real function. All of it leaves errno as it was. */
#pragma once

#include "exec/executor.h"

/* False at level off, and inside a call that an outer hook is checking. */
bool qs_should_check(void);

/* Counts a call that is forwarded with no check. */
void qs_unchecked(struct qs_op *op, enum qs_outcome why);

/* Always as a pair, on one thread. */
void qs_before(const struct qs_call *call, struct qs_ticket *ticket);
void qs_after(struct qs_ticket *ticket, bool succeeded);

/* What failed may have been the very table that would have had a call counted. This sees to it that
 * there is a summary all the same. */
void qs_report_if_stopped(void);
