/* The rows of the ops between an MoE's two GEMMs, which are the experts' and not the batch's. */
#pragma once

#include "core/sites/known_site.h"
#include "device/protocol/job.h"

/* Both see every call. The first needs qs_tables_lock, and its `entry` is null past the limit. */
void qs_follow_experts(const struct qs_call *call, struct qs_known_site *entry, bool has_anchor);
void qs_pass_on_expert_rows(const struct qs_primary_operands *primary, bool has_anchor,
                            struct qs_job_header *header);

void qs_experts_forget(void);
