/* Tells a fused MoE whose experts a load balancer has moved from one that is wrong. */
#pragma once

#include "cli/compare/match.h"

/* Whether the row's outputs hold those of an expert that the site's placement does not give it. */
bool qs_holds_another_expert(struct qs_target *target, const struct qs_match *match,
                             const struct qs_recorded_row *row);
