/* Asking a PyTorch host for the names of sites. One thread does that, and it alone ever waits for
 * the GIL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether there is a PyTorch to ask. */
bool qs_names_available(void);

/* Has the unnamed sites searched for. Searches keep apart, unless a finding is waiting. */
void qs_names_wake(void);
void qs_names_hurry(void);

/* Returns whether all sites have been searched for since this time, and if not, asks for that. */
bool qs_names_refresh(uint64_t since_ms);

void qs_names_forget(void);
