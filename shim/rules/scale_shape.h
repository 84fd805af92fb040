/* Checks a scale's count, dtype and strides against its data. */
#pragma once

#include "shim/rules/rule.h"

/* Sets the view of any operand, in its layout. A scale that does not fit is left with no data, so
 * that nothing scans it, and its `shape_mismatch` says why. */
enum qs_outcome qs_fitted_view_of(const struct qs_tensor *tensor, const struct qs_clause *clause,
                                  const struct qs_view *data, struct qs_call_operand *operand);
