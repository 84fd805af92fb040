/* The errors and warnings that have been reported: which are alike, and when each was last seen.
 * The reporter's lock guards all of this. */
#pragma once

#include "base/line.h"
#include "device/protocol/mailbox.h"

/* For a finding that no suppression has matched. Returns the site of an earlier one that it is
 * like, or else QS_NO_SITE, and then keeps this one. */
uint32_t qs_faults_add(const struct qs_record *record, const struct qs_mailbox *mailbox,
                       uint64_t number);

/* Notes the time of each fault's latest repeat. */
void qs_faults_poll(void);

/* The summary's `last_seen` field. */
void qs_faults_json(struct qs_line *line);

void qs_faults_forget(void);
