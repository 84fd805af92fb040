/* What becomes of one record: logged, printed, held back or suppressed. The reporter's lock guards
 * all of this. */
#pragma once

#include "shim/report/held.h"
#include "shim/report/summary.h"

/* Whether the record should stay in its mailbox a little longer, for the name of its layer. The
 * mailbox has had records waiting since `since_ms`. */
bool qs_awaits_name(const struct qs_record *record, uint64_t since_ms);

/* Returns false if it does not count. */
bool qs_handle_record(const struct qs_received_record *received, struct qs_summary *summary);

/* As a `finding` line with no line end, or nothing if it would be no error or warning. */
bool qs_put_held_finding(const struct qs_received_record *received, struct qs_line *line);

/* As qs_handle_record, for one that was held. */
bool qs_report(const struct qs_received_record *received, struct qs_summary *summary);

void qs_records_forget(void);
