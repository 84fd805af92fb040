/* The errors and warnings that have been reported: which are alike, and when each was last seen.
 * The reporter's lock guards all of this. */
#pragma once

#include "base/line.h"
#include "device/protocol/mailbox.h"

/* Takes a finding that is not suppressed. Returns the site of an earlier finding that stands for
 * it, or QS_NO_SITE if it is the first of its group. */
uint32_t qs_faults_add(const struct qs_record *record, const struct qs_mailbox *mailbox,
                       uint64_t number);

/* Notes the time of each fault's latest repeat. */
void qs_faults_poll(void);

/* The summary's `last_seen` field. */
void qs_faults_json(struct qs_line *line);
