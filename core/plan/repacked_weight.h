/* Scales beside an integer weight that a kernel has packed in an order of its own. */
#pragma once

#include "core/plan/lower.h"

/* Fills in a job's operand, which is labelled as the weight. A scale covers an even share of the
 * weight's bytes there, so only a wide band of scales surely lies over its own codes. */
bool qs_lower_repacked_weight(const struct qs_call_operand *weight,
                              const struct qs_call_operand *scale, struct qs_operand *to);

/* The indices that pick the scale's rows, in an operand that is labelled as the scale. */
bool qs_lower_scale_indices(const struct qs_call_operand *scale, struct qs_operand *to);
