/* Quantizers as the arguments of checks, and the last few that ran on this thread. */
#pragma once

#include "core/plan/job_plan.h"

/* Fills in the plan's `quantizers`, once the op has run. Returns the first failure. */
enum qs_outcome qs_lower_quantizers(const struct qs_call *call, struct qs_plan *plan);

enum qs_quantizer_sort { QS_STATIC_QUANTIZERS = 1, QS_BLOCK_QUANTIZERS = 2 };

/* Plans a check on each of the call's quantizers of those sorts. `blocks` gives 0 to pass one over.
 */
enum qs_outcome qs_plan_on_quantizers(const struct qs_call *call, struct qs_plan *plan,
                                      enum qs_check check, unsigned sorts,
                                      uint64_t (*blocks)(const struct qs_quantizer *));

struct qs_recent_quantizer {
    struct qs_quantizer quantizer;
    uint32_t site;
    uint64_t last_call; /* the count of planned calls at which it is forgotten */
};

/* To be called for every planned call. */
void qs_age_quantizers(void);

/* Whether a GEMM may read this quantizer's codes as they are, so that it is remembered. */
bool qs_feeds_gemm(const struct qs_call *call, const struct qs_plan *plan);

/* To be called when something else writes to this address. */
void qs_forget_quantizer_of(const void *codes);

/* The quantizer that has just written the tensor's codes, or null. Allocators reuse addresses, so
 * this only says where to look. */
const struct qs_recent_quantizer *qs_quantizer_of(const struct qs_scaled_tensor *scaled);
