/* Keeps the verdict on the dispatcher's layout. */
#include "shim/hooks/torch/classic/layout.h"

#include "shim/report/gaps.h"

struct qs_dispatcher_evidence qs_dispatcher_evidence;

static atomic_bool is_refused;

void qs_dispatcher_refuse(void)
{
    if (!atomic_exchange(&is_refused, true))
        qs_gap_add(qs_op_named("torch::dispatcher", QS_OP_OTHER), QS_BAD_ABI);
}

bool qs_dispatcher_is_refused(void)
{
    return is_refused;
}

void qs_dispatcher_expect_evidence(void)
{
    const struct qs_dispatcher_evidence *seen = &qs_dispatcher_evidence;
    if (!seen->kernels_fit || !seen->keys_fit || !seen->schemas_fit)
        qs_dispatcher_refuse();
}
