/* Findings that count only if later calls confirm them: a bad input of a quantizer that may have
 * been a weight, and a fault in weights that may be dummies. The reporter's lock guards all of
 * this. */
#pragma once

#include "device/protocol/mailbox.h"

/* A copy of a record, with where and when the reporter received it. */
struct qs_received_record {
    struct qs_record record;
    const struct qs_mailbox *mailbox;
    uint64_t unix_ms;
};

/* False if there is no room. */
bool qs_hold(const struct qs_received_record *received);

/* Drops a site's provisional findings. */
void qs_withdraw(uint32_t site);

/* Drops the findings that are cleared, and reports those that are confirmed. At exit, none stays
 * held. */
void qs_release_held(bool at_exit, bool (*report)(const struct qs_received_record *));

/* Steps through the findings that would be reported if the process ended now, from and to null. */
const struct qs_received_record *qs_next_held(const struct qs_received_record *at);
