/* Scales beside their data. */
#pragma once

#include "core/plan/lower.h"

/* Fills in a job's operand, which is labelled as the data. With no scale, that is 1. False if the
 * call does not say which scale belongs to which value. */
bool qs_lower_scaled_tensor(const struct qs_call_operand *data, const struct qs_call_operand *scale,
                            struct qs_operand *to);

/* For a scale whose data is unknown. */
bool qs_lower_lone_scale(const struct qs_call_operand *scale, struct qs_operand *to);

/* Keeps the scan off the bytes that fill up each row's last word of packed scales. No kernel reads
 * them, and some quantizers leave them unwritten. */
void qs_leave_out_spare_bytes(const struct qs_call *call, const struct qs_call_operand *scale,
                              struct qs_region *region);
