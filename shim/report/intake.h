/* What becomes of one record: logged, printed, held back or suppressed. The reporter's lock guards
 * all of this. */
#pragma once

#include "report/summary.h"

/* Whether the record should stay in its mailbox a little longer, for the name of its layer. */
bool qs_awaits_name(const struct qs_record *record, uint64_t waited_ms);

/* Returns false if it is suppressed. */
bool qs_take_in(const struct qs_record *record, struct qs_summary *summary);

/* Reports the bad inputs of quantizers that have turned out to be weights. */
void qs_release_held(struct qs_summary *summary, bool at_exit);

void qs_intake_forget(void);
