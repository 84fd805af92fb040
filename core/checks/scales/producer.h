/* Follows codes from their quantizer to the GEMMs that read them. Allocators reuse addresses, so
 * this only says where to look: the device has the last word. */
#pragma once

#include "core/plan/plan.h"

/* Sees every planned call. */
void qs_age_producers(void);

/* For a comparison that testifies. `pair` is its two operands. */
void qs_remember_producer(const struct qs_operand pair[2], uint32_t site);

/* For the pairing that is about to be added to the plan. Returns whether a checked quantizer has
 * just written its data. */
bool qs_plan_producer_check(const struct qs_call *call, const struct qs_call_operand *scale,
                            struct qs_plan *plan);
