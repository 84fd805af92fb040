/* Asks a PyTorch host for the layer names of sites, on a thread that may wait for the GIL. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether there is a PyTorch to ask. */
bool qs_names_available(void);

/* qs_names_wake starts a search for the unnamed sites. The thread rests between searches, and
 * qs_names_hurry cuts that short when a finding is waiting for its name. */
void qs_names_wake(bool has_new_weight);
void qs_names_hurry(void);

/* Returns whether all sites have been searched for since this time, and if not, asks for that. */
bool qs_names_refresh(uint64_t since_ms);

void qs_names_forget(void);
