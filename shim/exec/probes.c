/* Gathers the weights into as few probes as hold them. */
#include "shim/exec/probes.h"

#include "device/checks/non_finite/weight_probe.h"

/* The first launch waits for all of this. */
enum { MOST_BYTES_PER_GRAPH = 16 << 20 };

/* A probe takes 270 KiB of the driver's memory, and an engine has thousands of graphs of one layer.
 */
enum { FEWEST_CALLS = 16 };

/* A weight that is new in a capture may be in memory that the graph itself allocates. */
static uint64_t bytes_to_probe(const struct qs_captured_op *op)
{
    if (!op->scheduled.checks)
        return 0;
    const struct qs_plan *plan = &op->scheduled.checks->plan;
    uint64_t bytes = 0;
    QS_FOR_OPERANDS (i, plan->first_run ? 0 : plan->job.header.sampled) {
        const struct qs_region *region = &plan->job.operands[i].region;
        if (!region->flat || !region->even_rows || plan->job.operands[i].gate)
            return 0;
        bytes += region->run_bytes;
    }
    return bytes;
}

static void add_to_probe(struct qs_weight_probe *probe, struct qs_plan *plan, uint64_t graph_bytes)
{
    struct qs_job_header *header = &plan->job.header;
    uint32_t runs =
        qs_most(header->runs_per_roll, qs_runs_per_roll(graph_bytes, MOST_BYTES_PER_GRAPH));
    QS_FOR_OPERANDS (i, header->sampled) {
        const struct qs_region *region = &plan->job.operands[i].region;
        probe->weights[probe->count++] = (struct qs_probed_weight){
            region->base, region->run_bytes, qs_site(&plan->job), region->codes, runs};
        probe->blocks_for_each =
            qs_most(probe->blocks_for_each,
                    qs_divide_up(qs_window_tiles(region->tiles, runs), QS_TILES_IN_FLIGHT));
    }
    header->is_probed = true;
}

static bool add_node(struct qs_graph_edit *edit, const struct qs_context *context,
                     struct qs_weight_probe *probe, CUgraphNode *last)
{
    struct qs_edges edges = {0};
    qs_wait_for(&edges, *last);
    bool pushed = qs_context_enter(context->handle);
    *last = qs_add_kernel_node(edit, context->probe_kernel, probe->count * probe->blocks_for_each,
                               probe, &edges);
    qs_context_leave(pushed);
    probe->count = probe->blocks_for_each = 0;
    return *last;
}

bool qs_add_probes(struct qs_graph_edit *edit, struct qs_captured_op *ops, CUgraphNode *last)
{
    uint64_t bytes = 0, calls = 0;
    for (const struct qs_captured_op *op = ops; op; op = op->next) {
        uint64_t own = bytes_to_probe(op);
        bytes += own;
        calls += own != 0;
    }
    if (calls < FEWEST_CALLS)
        return true;
    struct qs_weight_probe probe = {0};
    const struct qs_context *context = NULL;
    for (struct qs_captured_op *op = ops; op; op = op->next) {
        if (!bytes_to_probe(op))
            continue;
        struct qs_plan *plan = &op->scheduled.checks->plan;
        bool is_full = probe.count + qs_bits_set(plan->job.header.sampled) > QS_PROBED_WEIGHTS;
        if (context && (is_full || op->context != context) &&
            !add_node(edit, context, &probe, last))
            return false;
        add_to_probe(&probe, plan, bytes);
        context = op->context;
    }
    return add_node(edit, context, &probe, last);
}
