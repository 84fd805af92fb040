/* When findings in activations count. The answer is mirrored into every mailbox, where the checks
 * read it, so a change reaches graphs that are already captured. */
#pragma once

#include "mailbox.h"

void qs_arming_attach(struct qs_mailbox *mailbox);

/* A serving engine's KV writer has been registered or loaded. */
void qs_arming_notice_engine(void);

/* The commands of the control file. */
void qs_arm(void);
void qs_disarm(void);
void qs_reset(void);

/* These take no lock. */
bool qs_armed(void);
bool qs_ever_armed(void);

void qs_arming_forget(void);
