/* What becomes of one record: logged, printed, held back or suppressed. The reporter's lock guards
 * all of this. */
#pragma once

#include "base/line.h"
#include "shim/report/held.h"

/* Whether the record should stay in its mailbox a little longer, for the name of its layer. The
 * mailbox has had records waiting since `since_ms`. */
bool qs_awaits_name(const struct qs_record *record, uint64_t since_ms);

/* Returns whether the record was reported: not held, suppressed or only logged as a measure. */
bool qs_handle_record(const struct qs_received_record *received);

/* Writes a held error or warning as a JSON object with a finding's fields. Returns false, and
 * writes nothing, for any other record or one that would be suppressed. */
bool qs_put_held_finding(const struct qs_received_record *received, struct qs_line *line);

/* Logs and prints a finding without holding it. Returns whether it counts. */
bool qs_report(const struct qs_received_record *received);
