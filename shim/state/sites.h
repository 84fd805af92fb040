/* Sites: the places in a model where an op runs, numbered in the order in which they first ran. */
#pragma once

#include "call.h"

struct qs_site {
    uint32_t id; /* QS_NO_SITE past the limit */
    bool is_new;
};

/* `weight` is null for an op that has none. */
struct qs_site qs_site_of(const struct qs_call *call, const struct qs_view *weight);

const struct qs_op *qs_site_op(uint32_t id);

void qs_sites_forget(void);
