/* SGLang's KV writers get an FP8 cache as bytes, which rules take for E4M3. Attention gets the same
 * cache with its real dtype. */
#pragma once

#include "core/call/call.h"

/* Learns from a call that knows its cache's format, and corrects one that has guessed. */
void qs_settle_cache_formats(struct qs_call *call);
