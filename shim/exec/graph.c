/* The ops are cut into chains, in which each op is all that waits for the one before, and waits for
 * nothing else. So a chain ends at any node that no hook has described, and where a stream forks or
 * joins. The scheduler places the checks of each chain, and they are all joined at its end.
 *
 *     --- op ---+--- op ---+--- op ---+--- op ---+--- whatever comes next
 *               +- checks -|----------+          |
 *                     \    +------ checks -------+
 *                      `------------'
 */
#include "shim/exec/graph.h"

#include <search.h>

#include "shim/exec/launch.h"
#include "shim/exec/nodes.h"
#include "shim/exec/probes.h"

struct link {
    CUgraphNode last; /* the key by which it is found */
    struct qs_captured_op *op;
    struct qs_dependents behind, behind_start; /* of the op, and of the node in front of it */
    struct link *next;                         /* in its chain */
    bool has_previous;
    struct qs_context *context; /* of the chain's checks so far */
    CUgraphNode final_checks;   /* that are joined behind it, if it ends a chain */
};

struct editor {
    struct qs_graph_edit edit;
    struct link *links;
    size_t count;
    void *by_last_node;
    size_t calls_left; /* that are checked, in the chains that have not been begun */
    bool may_fork, keeps_topology;
    bool is_one_stream; /* and all of its checks are the scheduler's */
    /* The last launch, if the host goes on before it has ended and no other waits for it yet. */
    CUgraphNode passed;
    CUgraphNode probe; /* the last weight probe, until a launch waits for it */
    /* The last launch that runs beside an op, and the scratch of its stream. */
    CUgraphNode forked;
    const struct qs_progress *forked_scratch;

    /* The chain that is being scheduled, and its last launch so far. */
    struct link **chain;
    int length;
    CUgraphNode launched;
    int joined_at;
    bool lets_next_start;
    bool is_serial; /* it has a full edge from the node in front of the point where it is joined */
};

static int compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(CUgraphNode));
}

static struct link *link_ending_in(const struct editor *editor, CUgraphNode node)
{
    struct link **found = tfind(&node, &editor->by_last_node, compare);
    return found ? *found : NULL;
}

static bool add_link(struct editor *editor, struct qs_captured_op *op)
{
    struct link *link = &editor->links[editor->count++];
    *link = (struct link){op->last, op, .context = op->context};
    struct link *previous =
        op->start.count == 1 ? link_ending_in(editor, op->start.nodes[0]) : NULL;
    if (previous && previous->behind.count == 1 && !previous->next &&
        (!op->context || !previous->context || op->context == previous->context)) {
        previous->next = link;
        link->has_previous = true;
        link->context = op->context ? op->context : previous->context;
    }
    const struct qs_checks_of_op *checks = op->scheduled.checks;
    if (checks && checks->plan.in_front && !link->has_previous &&
        !qs_find_dependents(op->start.nodes[0], &link->behind_start))
        return false;
    return qs_find_dependents(op->last, &link->behind) &&
           tsearch(link, &editor->by_last_node, compare);
}

/* A launch that the next op waits for is set up while the op in front still runs, and its kernel
 * waits for that op's end. Blocks that wait hold multiprocessors. An op that may write anywhere may
 * communicate, and need those for another kernel. Attention's own last kernel may be waiting too.
 */
static CUgraphEdgeData early_edge_from(const struct link *link)
{
    const struct qs_scheduled_op *op = &link->op->scheduled;
    bool leaves_room =
        op->kind == QS_OP_GEMM || (!op->writes.is_all && op->kind != QS_OP_ATTENTION);
    return (CUgraphEdgeData){.from_port = leaves_room ? CU_GRAPH_KERNEL_NODE_PORT_LAUNCH_ORDER
                                                      : CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                             .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
}

/* At a chain's start, the checks of the chains that lead to it come first. */
static void wait_for_point(const struct editor *editor, const struct qs_context *context,
                           const struct qs_scheduled_launch *launch, struct qs_edges *edges)
{
    if (launch->start) {
        const struct link *in_front = editor->chain[launch->start - 1];
        if (launch->start == launch->join && context->kernels_wait && qs_is_kernel(in_front->last))
            edges->data[edges->count] = early_edge_from(in_front);
        qs_wait_for(edges, in_front->last);
        return;
    }
    const struct qs_op_start *start = &editor->chain[0]->op->start;
    for (size_t i = 0; i < start->count; i++) {
        const struct link *earlier = link_ending_in(editor, start->nodes[i]);
        qs_wait_for(edges, start->nodes[i]);
        qs_wait_for(edges, earlier ? earlier->final_checks : NULL);
    }
}

/* The driver gives each branch of a graph a stream, which takes 120 KiB, and drops any edge that
 * others imply. An empty node keeps a stream's forked launches on one branch. */
static bool continue_branch(struct editor *editor, const struct qs_job_list *list,
                            struct qs_edges *edges)
{
    bool is_linked = false;
    for (size_t i = 0; i < edges->count; i++)
        is_linked |= edges->from[i] == editor->forked;
    if (is_linked || editor->forked_scratch != list->progress)
        return true;
    CUgraphNode empty = qs_add_empty_node(&editor->edit, editor->forked);
    qs_wait_for(edges, empty);
    return empty;
}

/* Otherwise it would start only in the last wave of the op beside it, or once that op's loads have
 * filled the memory's queues. But an op with one wave of large blocks would wait for it. */
static bool go_first_if_it_pays(CUgraphNode node, const struct link *beside,
                                const struct qs_context *context)
{
    enum { HIGH = -3, MOST_REGISTERS_OF_SMALL_BLOCK = 12 << 10 };
    if (beside->op->scheduled.kind != QS_OP_GEMM)
        return true;
    struct qs_kernel_size size = qs_size_of(beside->last);
    bool pays = size.blocks > context->multiprocessors ||
                (size.registers && size.registers <= MOST_REGISTERS_OF_SMALL_BLOCK);
    CUkernelNodeAttrValue priority = {.priority = HIGH};
    return !pays ||
           QS_MUST(cuGraphKernelNodeSetAttribute, node, CU_LAUNCH_ATTRIBUTE_PRIORITY, &priority);
}

static struct qs_dependents *nodes_behind(const struct editor *editor, int point)
{
    return point ? &editor->chain[point - 1]->behind : &editor->chain[0]->behind_start;
}

static bool add_node(struct editor *editor, struct qs_scheduled_launch *launch)
{
    const struct qs_context *context = editor->chain[editor->length - 1]->context;
    struct qs_job_list *list = &launch->argument.list;
    /* The host's next kernel needs no result of ours. To pass any launch but the last, it needs a
     * branch. Graphs with the same edges must agree on their types, or an update is refused. */
    bool may_pass = editor->may_fork || (launch->is_last && !editor->calls_left);
    list->lets_next_start = editor->lets_next_start =
        context->kernels_wait && may_pass &&
        qs_takes_early_edge(nodes_behind(editor, launch->join), context->handle);
    bool is_forked = launch->start < launch->join;
    struct qs_edges edges = {0};
    wait_for_point(editor, context, launch, &edges);
    editor->is_serial = !is_forked && edges.data[0].type == CU_GRAPH_DEPENDENCY_TYPE_DEFAULT;
    qs_wait_for(&edges, editor->joined_at >= launch->start ? editor->launched : NULL);
    qs_wait_for(&edges, editor->probe);
    qs_wait_for(&edges, editor->passed);
    editor->probe = editor->passed = NULL;
    if (is_forked && !continue_branch(editor, list, &edges))
        return false;
    editor->launched =
        qs_add_kernel_node(&editor->edit, qs_kernel_for(context, list), list->blocks, list, &edges);
    editor->joined_at = launch->join;
    if (!editor->launched || !is_forked)
        return editor->launched;
    editor->forked = editor->launched;
    editor->forked_scratch = list->progress;
    /* An update may be refused for a priority too. */
    return editor->keeps_topology ||
           go_first_if_it_pays(editor->launched, editor->chain[launch->start], context);
}

/* Makes the nodes behind its point wait for the last launch. They may pass it only if all later
 * checks will wait for it instead. */
static bool join(struct editor *editor, bool ends_chain)
{
    struct qs_dependents *waiting = nodes_behind(editor, editor->joined_at);
    bool is_passed = editor->lets_next_start && (editor->is_one_stream || !ends_chain);
    if (editor->launched && is_passed)
        editor->passed = editor->launched;
    waiting->edges_are_implied = editor->launched && editor->is_serial && !is_passed;
    const CUgraphEdgeData early = {.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC,
                                   .type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
    for (size_t i = 0; editor->launched && i < waiting->count; i++)
        if (!QS_MUST(cuGraphAddDependencies_v2, editor->edit.graph, &editor->launched,
                     &waiting->at[i], is_passed ? &early : NULL, 1))
            return false;
    return true;
}

/* Of launches that are joined at one point, only the last needs the edge. */
static bool add_launch(void *context, struct qs_scheduled_launch *launch)
{
    struct editor *editor = context;
    return (launch->join == editor->joined_at || join(editor, false)) && add_node(editor, launch);
}

static bool schedule_chain(struct editor *editor, struct link *first, struct qs_scheduled_op **ops)
{
    editor->length = editor->joined_at = 0;
    editor->launched = NULL;
    for (struct link *link = first; link; link = link->next) {
        ops[editor->length] = &link->op->scheduled;
        editor->chain[editor->length++] = link;
        editor->calls_left -= link->op->scheduled.checks != NULL;
    }
    struct link *last = editor->chain[editor->length - 1];
    if (!last->context)
        return true;
    struct qs_schedule schedule = {.ops = ops,
                                   .op_count = editor->length,
                                   .full_grid = last->context->full_grid,
                                   .may_fork = editor->may_fork,
                                   .is_fixed = editor->keeps_topology,
                                   .add = add_launch,
                                   .context = editor};
    bool pushed = qs_context_enter(last->context->handle);
    bool is_done = qs_schedule_checks(&schedule) && join(editor, true);
    qs_context_leave(pushed);
    last->final_checks = editor->joined_at == editor->length ? editor->launched : NULL;
    return is_done;
}

/* Every link is made before the first node is added, which would count as one of the host's. */
static bool edit(struct editor *editor, struct qs_captured_op *ops, size_t count)
{
    enum { MOST_NODES_PER_OP = 5 }; /* a probe, and two launches with their empty nodes */
    struct qs_scheduled_op **scheduled = calloc(count, sizeof(struct qs_scheduled_op *));
    editor->links = calloc(count, sizeof *editor->links);
    editor->chain = calloc(count, sizeof(struct link *));
    editor->edit.added = calloc(MOST_NODES_PER_OP * count, sizeof(CUgraphNode));
    bool is_done = scheduled && editor->links && editor->chain && editor->edit.added;
    for (struct qs_captured_op *op = ops; op && is_done; op = op->next)
        is_done = add_link(editor, op);
    is_done =
        is_done && (editor->keeps_topology || qs_add_probes(&editor->edit, ops, &editor->probe));
    for (size_t i = 0; i < count && is_done; i++)
        is_done =
            editor->links[i].has_previous || schedule_chain(editor, &editor->links[i], scheduled);
    for (size_t i = 0; i < count && is_done; i++) {
        qs_remove_implied_edges(editor->edit.graph, &editor->links[i].behind_start);
        qs_remove_implied_edges(editor->edit.graph, &editor->links[i].behind);
    }
    free(scheduled);
    return is_done;
}

static void keep_link(void *link)
{
    (void)link;
}

/* A fork takes 120 KiB of device memory in each graph, and an engine has thousands of one layer
 * each. It captures its smallest batches last, and those steps wait for the host's launches anyway.
 */
static bool may_fork(const struct qs_context *context, size_t checked_calls)
{
    enum { FEWEST_CALLS_OF_LARGE_GRAPH = 16, MOST_SMALL_GRAPHS_THAT_FORK = 1024 };
    return checked_calls >= FEWEST_CALLS_OF_LARGE_GRAPH ||
           context->scratch.graphs <= MOST_SMALL_GRAPHS_THAT_FORK;
}

/* Each stream of a capture has a scratch of its own. */
static bool is_one_stream(const struct qs_captured_op *ops)
{
    const struct qs_scratch *scratch = NULL;
    for (const struct qs_captured_op *op = ops; op; op = op->next) {
        const struct qs_checks_of_op *checks = op->scheduled.checks;
        if (checks && scratch && checks->plan.job.header.scratch != scratch)
            return false;
        scratch = checks ? checks->plan.job.header.scratch : scratch;
    }
    return true;
}

void qs_add_checks_to_graph(CUgraph graph, struct qs_captured captured)
{
    struct qs_captured_op *ops = captured.ops;
    size_t count = 0, checked_calls = 0;
    const struct qs_context *context = NULL;
    for (const struct qs_captured_op *op = ops; op; op = op->next, count++) {
        checked_calls += op->scheduled.checks != NULL;
        context = op->context ? op->context : context;
    }
    if (!context)
        return;
    bool keeps_topology = qs_graphs_keep_topology();
    struct editor editor = {.edit.graph = graph,
                            .may_fork = keeps_topology || may_fork(context, checked_calls),
                            .calls_left = checked_calls,
                            .keeps_topology = keeps_topology,
                            .is_one_stream = !captured.has_checks_in_stream && is_one_stream(ops)};
    /* Half of a call's checks would leave its scratch to the next call, which would be blamed. */
    if (!edit(&editor, ops, count))
        qs_undo_edit(&editor.edit);
    tdestroy(editor.by_last_node, keep_link);
    for (size_t i = 0; i < editor.count; i++) {
        free(editor.links[i].behind.at);
        free(editor.links[i].behind_start.at);
    }
    free(editor.links);
    free(editor.chain);
    free(editor.edit.added);
}
