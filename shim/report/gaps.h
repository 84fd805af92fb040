/* The gaps in a process's verdict: the ops that ran unchecked while it was armed. */
#pragma once

#include "core/call/call.h"

/* Whether a call that went unchecked in this way leaves a gap, if it runs while armed. */
bool qs_leaves_gap(const struct qs_call *call, enum qs_outcome why);

/* Records a call for which qs_leaves_gap is true. One that `may_replay` in a graph counts once the
 * process is armed. Returns whether the call has made a new gap. */
bool qs_gap_note_call(const struct qs_op *op, enum qs_outcome why, bool may_replay);

/* Whether `may_replay` can matter for this op, so that the driver is worth asking. */
bool qs_gap_hangs_on_replay(const struct qs_op *op);

/* Adds a gap whether or not the process is armed. */
void qs_gap_add(const struct qs_op *op, enum qs_outcome why);

/* Logs the new gaps and prints their warnings. The reporter's lock guards this. */
void qs_report_gaps(void);

void qs_gaps_forget(void);
