/* Follows quantized queries from their quantizer to attention. Allocators reuse addresses, so the
 * trail ends at the next op that has a weight, and at attention itself. */
#include "core/checks/kv_scales/plan.h"

enum { MAX_OUTPUTS = 2 };

static _Thread_local struct {
    const void *outputs[MAX_OUTPUTS];
    struct qs_factor factor;
} queries;

static void remember_queries(const struct qs_call *call)
{
    memset(&queries, 0, sizeof queries);
    queries.factor = call->traits.kv.sides[QS_Q_SIDE];
    for (int i = 0, count = 0; i < call->count && count < MAX_OUTPUTS; i++)
        if (call->operands[i].role == QS_OUTPUT && !call->operands[i].is_cache)
            queries.outputs[count++] = call->operands[i].view.data;
}

static struct qs_factor factor_of_queries(const struct qs_call_operand *input)
{
    for (int i = 0; input && qs_formats[input->view.format].bits == 8 && i < MAX_OUTPUTS; i++)
        if (queries.outputs[i] == input->view.data)
            return queries.factor;
    return (struct qs_factor){.kind = QS_UNSEEN};
}

struct qs_kv_factors qs_plan_kv_scales(const struct qs_call *call,
                                       const struct qs_primary_operands *primary)
{
    static const char *const unnamed[QS_SIDE_COUNT] = {"k_scale", "v_scale", "q_scale"};
    struct qs_kv_factors kv = call->traits.kv;
    bool attends = call->op->kind == QS_OP_ATTENTION;
    if (attends)
        kv.query = factor_of_queries(primary->input);
    kv.makes_queries = !attends && !primary->weight && kv.sides[QS_Q_SIDE].kind;
    if (attends || primary->weight)
        memset(queries.outputs, 0, sizeof queries.outputs);
    else if (kv.makes_queries)
        remember_queries(call);

    if (!kv.checked || !primary->cache ||
        (primary->cache->written && !qs_writes_cache(&call->traits.rows)))
        return (struct qs_kv_factors){.sides[QS_Q_SIDE] = kv.sides[QS_Q_SIDE],
                                      .makes_queries = kv.makes_queries};
    kv.writes = primary->cache->written;
    kv.is_unscaled =
        !qs_is_scale(primary->cache->role) && qs_formats[primary->cache->view.format].bits > 8;
    for (int side = 0; side < QS_SIDE_COUNT; side++)
        kv.sides[side].name = kv.sides[side].name ? kv.sides[side].name : unnamed[side];
    return kv;
}
