/* What a hook calls around the real function. All of it leaves errno as it was. */
#pragma once

#include "shim/exec/executor.h"

/* False at level off, and inside a call that an outer hook is checking. */
bool qs_should_check(void);

/* Always as a pair, on one thread. `described` is QS_CHECKED, or why the call is only counted. A
 * call with no op is not even that. */
void qs_before(const struct qs_call *call, enum qs_outcome described,
               struct qs_pending_call *pending);
void qs_after(struct qs_pending_call *pending, bool succeeded);

/* Whether the thread's last call had a rule that speaks for this launch too. Says so once. */
bool qs_launch_is_prepared(void);

/* What failed may have been the very table that would have had a call counted. This sees to it that
 * there is a summary all the same. */
void qs_report_if_stopped(void);
