/* Which KV write has filled the cache that an op reads, or that its input was copied from. */
#pragma once

#include "core/sites/known_site.h"
#include "device/protocol/job.h"

/* For each address that an unchecked kernel may read. It takes no lock. */
void qs_cache_note_address(const void *address);

/* The rest needs qs_tables_lock. */

/* For a KV write: the newest site that has written to its buffer, or QS_NO_SITE. */
uint32_t qs_cache_newest_writer(const struct qs_call *call);

void qs_cache_note_writes(const struct qs_call *call, uint32_t site);

/* For attention: puts its writer in the key and the header. `weight_site` is the last weight's. */
void qs_cache_note_read(const struct qs_call *call, uint32_t weight_site, struct qs_site_key *key,
                        struct qs_job_header *header);

/* Sees every call. `entry` is null past the limit. */
void qs_follow_gather(const struct qs_call *call, struct qs_known_site *entry, bool has_cache);

void qs_caches_forget(void);
