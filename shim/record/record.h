/* The host's side of QUANTSAN_RECORD: empties the executors' rings into files, and knows which
 * sites have one. The reporter's lock guards all of this. */
#pragma once

#include "base/line.h"
#include "device/protocol/samples.h"

/* For an executor. Null if nothing is to be recorded, or nothing can be. */
struct qs_sample_ring *qs_record_new_ring(void);

/* Zeroed pages that a forked child does not get, or null after a message. This needs no lock. */
void *qs_record_map(size_t bytes);

/* For a failure to set recording up. Checking goes on. This needs no lock. */
void qs_record_give_up(const char *cause);

/* Writes waiting samples: all of them, or as many as a few milliseconds allow. */
void qs_record_drain(bool all);

/* Grows whenever the summary's `record` may have changed. */
uint64_t qs_record_changes(void);

/* Adds that field, if the process records. */
void qs_record_json(struct qs_line *line);
