/* Findings that count only if later calls bear them out: a bad input of a quantizer that may have
 * been a weight, and a flaw in weights that may be dummies. The reporter's lock guards all of this.
 */
#pragma once

#include "device/protocol/mailbox.h"

/* A record, as the reporter found it. */
struct qs_received_record {
    struct qs_record record;
    const struct qs_mailbox *mailbox;
    uint64_t unix_ms;
};

/* False if there is no room. */
bool qs_hold(const struct qs_received_record *received);

/* Drops a site's provisional findings. */
void qs_withdraw(uint32_t site);

/* Drops what has been cleared, and hands over what has been borne out. At the end of the process,
 * that is all that is left. */
void qs_release_held(bool at_exit, void (*report)(const struct qs_received_record *));

/* Shows what would be handed over if the process ended now. */
void qs_preview_held(void (*see)(const struct qs_received_record *));

void qs_held_forget(void);
