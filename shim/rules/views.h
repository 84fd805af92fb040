/* From a tensor as it was passed to the view that its clause says the kernel reads. */
#pragma once

#include "shim/rules/rule.h"

/* `data` is the view of the clause's `of`, or null. */
enum qs_outcome qs_view_as_passed(const struct qs_tensor *tensor, const struct qs_clause *clause,
                                  const struct qs_view *data, struct qs_view *view);

/* Changes `view` to the clause's layout. The view is set even if the tensor is too short. */
enum qs_outcome qs_lay_out(const struct qs_clause *clause, const struct qs_view *data,
                           struct qs_view *view);

/* Reads a tensor of integers as a table, by its first and last axes. */
enum qs_outcome qs_indices_of(const struct qs_tensor *tensor, struct qs_indices *indices);

/* Sets the view of any operand, in its layout. A scale that does not fit is left with no data, so
 * that nothing scans it, and its `shape_mismatch` says why. */
enum qs_outcome qs_fitted_view_of(const struct qs_tensor *tensor, const struct qs_clause *clause,
                                  const struct qs_view *data, struct qs_call_operand *operand);

/* For a kernel that reads a scale of 16 bits or more in the dtype of `other`, if that has 16. */
void qs_hold_to_dtype_of(struct qs_value other, struct qs_call_operand *scale);
