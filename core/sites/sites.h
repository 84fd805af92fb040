/* Sites: the places in a model where an op runs, numbered in the order in which they first ran. */
#pragma once

#include "core/call/call.h"
#include "device/protocol/job.h"

/* Fills in the header's site, which is QS_NO_SITE past the limit, and what follows from it. Returns
 * how many calls the host has made there, this one included, or 0 past the limit. */
uint64_t qs_site_of(const struct qs_call *call, const struct qs_primary_operands *primary,
                    struct qs_job_header *header);

const struct qs_op *qs_site_op(uint32_t id);

void qs_sites_forget(void);
