/* Works out the format of an FP8 cache that is passed as bytes. SGLang's KV writers get it that
 * way, and rules assume E4M3, but attention gets the same cache with its real dtype. */
#pragma once

#include "core/call/call.h"

/* Learns from a call that knows its cache's format, and corrects one that has guessed. */
void qs_settle_cache_formats(struct qs_call *call);
