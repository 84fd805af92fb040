/* Asking a PyTorch host for the names of sites. One thread does that, and it alone ever waits for
 * the GIL. */
#pragma once

#include <stdbool.h>

/* Whether there is a PyTorch to ask. */
bool qs_names_available(void);

/* Has the unnamed sites searched for. Searches keep apart, unless a finding is waiting. */
void qs_names_wake(void);
void qs_names_hurry(void);

void qs_names_forget(void);
