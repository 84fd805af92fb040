/* The calls whose checks may yet find an error, kept so that the reporter knows their operands. An
 * eager call is kept until many more have been made, and a captured one as long as its graph. */
#pragma once

#include "base/runtime.h"
#include "core/plan/plan.h"
#include "device/protocol/dump_buffer.h"

struct qs_kept_call {
    uint64_t number;
    struct qs_kept_call *older;         /* in the same capture */
    struct qs_dump_buffer *dump_buffer; /* as the host sees it */
    /* Copied from the job's header. */
    uint64_t row_count;
    uint32_t page_size, site, generation;
    struct qs_call call;
};

/* Gives the job the call's number, or 0 if there is no memory. `capture` heads the list of one
 * capture's calls, and is null for an eager call. */
void qs_saved_calls_add(const struct qs_call *call, struct qs_job_header *job,
                        struct qs_dump_buffer *dump_buffer, struct qs_kept_call **capture);

/* Adds the outputs that the op has returned. */
void qs_saved_calls_update(const struct qs_call *call, const struct qs_job_header *job);

/* The caller holds qs_tables_lock. */
void qs_saved_calls_drop(struct qs_kept_call **capture);

bool qs_saved_calls_copy(uint64_t number, struct qs_kept_call *copy);
