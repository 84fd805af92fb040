/* Sites: the places in a model where an op runs, numbered in the order in which they first ran. */
#pragma once

#include "core/call/call.h"

/* Members that struct qs_job_header also has are explained there. */
struct qs_site {
    uint32_t id; /* QS_NO_SITE past the limit */
    uint32_t position, writer, any_writer, rejoined_site, rejoined_count;
    uint64_t calls; /* made by the host, this one included */
    bool is_new, opens_pass;
    bool is_permuted; /* its rows are an MoE's, though its rule does not say so */
};

struct qs_site qs_site_of(const struct qs_call *call, const struct qs_primary_operands *primary);

const struct qs_op *qs_site_op(uint32_t id);

void qs_sites_forget(void);
