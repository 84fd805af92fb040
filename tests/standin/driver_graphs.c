/* The stand-in driver's graphs, and the queue that runs them. */
#include "driver_graphs.h"

#include "device/turns.h"

struct CUuserObject_st {
    void *data;
    CUhostFn destroy;
    CUuserObject next;
};

/* Every stream shares one queue of graphs. A launch outside a capture is a graph of one node. */
static CUgraph *queue;
static size_t queued;
static uint32_t seed = 1;

uint32_t standin_pick(size_t count)
{
    seed = seed * 1664525 + 1013904223;
    return (seed >> 8) % count;
}

static CUgraphNode running;
static void let_next_start(void);

static void run_node(CUgraphNode node)
{
    if (node->is_check && node->kernel.argument_bytes == sizeof(struct qs_weight_probe)) {
        for (uint32_t block = 0; block < node->kernel.blocks; block++)
            qs_weight_probe_block(&node->kernel.probe, block);
    } else if (node->is_check) {
        running = node;
        standin_run_kernel(&node->kernel.argument.list, let_next_start);
        running = NULL;
    } else if (node->copy.from) {
        memcpy(node->copy.to, node->copy.from, node->copy.bytes);
    } else if (node->copy.bytes) {
        memset(node->copy.to, node->copy.value, node->copy.bytes);
    }
    node->done = true;
}

static bool is_ready(CUgraphNode node)
{
    for (size_t i = 0; i < node->edge_count; i++)
        if (!node->edges[i]->done && !(node->edges[i] == running && node->edge_data[i].type))
            return false;
    return !node->done && node != running;
}

/* The host's nodes go as far as they can while a check is still running. No check of the same
 * stream may start. */
static void let_next_start(void)
{
    CUgraph graph = running->graph;
    const struct qs_job_list *list = &running->kernel.argument.list;
    for (size_t i = 0; i < graph->node_count; i++) {
        CUgraphNode node = graph->nodes[i];
        if (!is_ready(node))
            continue;
        if (!node->is_check)
            run_node(node);
        else if (node->kernel.argument.list.progress == list->progress)
            abort();
    }
}

/* Any that is ready, but a check only if `prefers_checks` says so or nothing else is. */
static CUgraphNode pick_node(CUgraph graph, bool prefers_checks)
{
    CUgraphNode picked = NULL;
    size_t first = graph->node_count ? standin_pick(graph->node_count) : 0;
    for (size_t i = 0; i < graph->node_count; i++) {
        CUgraphNode node = graph->nodes[(first + i) % graph->node_count];
        if (is_ready(node) && (!picked || node->is_check == prefers_checks))
            picked = node;
    }
    return picked;
}

/* A missing edge shows when checks run as late as they may, or as early. Launches of one graph take
 * turns at those orders and a random one. */
static void run_graph(CUgraph graph)
{
    enum { LATE, EARLY, RANDOM, ORDERS };
    int order = graph->launches++ % ORDERS;
    for (size_t i = 0; i < graph->node_count; i++)
        graph->nodes[i]->done = false;
    CUgraphNode node;
    while ((node = pick_node(graph, order == RANDOM ? standin_pick(2) : order == EARLY)))
        run_node(node);
    for (size_t i = 0; i < graph->node_count; i++)
        if (!graph->nodes[i]->done)
            abort(); /* the edges form a cycle */
}

CUresult cuGraphDestroy(CUgraph graph)
{
    LOCKED();
    if (--graph->references)
        return CUDA_SUCCESS;
    for (CUuserObject object = graph->objects, next; object; object = next) {
        next = object->next;
        object->destroy(object->data);
        free(object);
    }
    for (size_t i = 0; i < graph->node_count; i++)
        free(graph->nodes[i]);
    free(graph);
    return CUDA_SUCCESS;
}

void standin_run_queues(void)
{
    LOCKED();
    for (size_t i = 0; i < queued; i++) {
        run_graph(queue[i]);
        cuGraphDestroy(queue[i]);
    }
    queued = 0;
}

CUgraph standin_new_graph(void)
{
    CUgraph graph = calloc(1, sizeof *graph);
    graph->references = 1;
    return graph;
}

void standin_enqueue(CUgraph graph)
{
    queue = reallocarray(queue, queued + 1, sizeof(CUgraph));
    queue[queued++] = graph;
}

bool standin_add_edge(CUgraphNode *edges, size_t *count, CUgraphNode from)
{
    for (size_t i = 0; i < *count; i++)
        if (edges[i] == from)
            return false;
    if (*count == MAX_EDGES)
        abort();
    edges[(*count)++] = from;
    return true;
}

CUgraphNode standin_add_node(CUgraph graph, CUgraphNode node, const CUgraphNode *edges,
                             size_t count)
{
    if (graph->node_count == MAX_NODES)
        abort();
    for (size_t i = 0; i < count; i++)
        if (!standin_add_edge(node->edges, &node->edge_count, edges[i]))
            abort();
    node->graph = graph;
    return graph->nodes[graph->node_count++] = node;
}

static bool fits(const struct qs_job_list *list, CUfunction function, uint32_t blocks)
{
    const struct qs_job *last = qs_job_in(list, list->count - 1);
    size_t bytes = list->jobs[list->count - 1].offset + qs_job_bytes(last->header.slots);
    return blocks == list->blocks && bytes <= function->argument_bytes;
}

CUgraphNode standin_kernel_node(CUfunction function, uint32_t blocks, uint32_t lanes,
                                void *argument)
{
    bool is_probe = function->argument_bytes == sizeof(struct qs_weight_probe);
    if (lanes != QS_THREADS || blocks > QS_MAX_BLOCKS ||
        !(is_probe || fits(argument, function, blocks)))
        abort();
    CUgraphNode node = calloc(1, sizeof *node);
    node->type = CU_GRAPH_NODE_TYPE_KERNEL;
    node->is_check = true;
    node->kernel.blocks = blocks;
    node->kernel.argument_bytes = function->argument_bytes;
    memcpy(&node->kernel.argument, argument, function->argument_bytes);
    return node;
}

CUgraphNode standin_copy_node(CUdeviceptr to, CUdeviceptr from, int value, size_t bytes)
{
    CUgraphNode node = calloc(1, sizeof *node);
    node->type = from ? CU_GRAPH_NODE_TYPE_MEMCPY : CU_GRAPH_NODE_TYPE_MEMSET;
    node->copy.to = (void *)to;
    node->copy.from = (void *)from;
    node->copy.value = value;
    node->copy.bytes = bytes;
    return node;
}

CUresult cuGraphCreate(CUgraph *graph, unsigned flags)
{
    *graph = standin_new_graph();
    return CUDA_SUCCESS;
}

CUresult cuGraphAddNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *edges,
                        const CUgraphEdgeData *edge_data, size_t count, CUgraphNodeParams *with)
{
    MAY_FAIL();
    for (size_t i = 0; edge_data && i < count; i++)
        if (edge_data[i].type && edges[i]->type != CU_GRAPH_NODE_TYPE_KERNEL)
            return CUDA_ERROR_INVALID_VALUE;
    const CUDA_KERNEL_NODE_PARAMS_v3 *kernel = &with->kernel;
    *node = standin_kernel_node(kernel->func, kernel->gridDimX, kernel->blockDimX,
                                kernel->kernelParams[0]);
    if (edge_data)
        memcpy((*node)->edge_data, edge_data, count * sizeof *edge_data);
    standin_add_node(graph, *node, edges, count);
    return CUDA_SUCCESS;
}

CUresult cuGraphAddEmptyNode(CUgraphNode *node, CUgraph graph, const CUgraphNode *edges,
                             size_t count)
{
    MAY_FAIL();
    *node = standin_add_node(graph, standin_copy_node(0, 0, 0, 0), edges, count);
    (*node)->type = CU_GRAPH_NODE_TYPE_EMPTY;
    return CUDA_SUCCESS;
}

CUresult cuGraphAddDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                const CUgraphEdgeData *edge_data, size_t count)
{
    MAY_FAIL();
    for (size_t i = 0; i < count; i++) {
        if (edge_data && edge_data[i].type && to[i]->type != CU_GRAPH_NODE_TYPE_KERNEL)
            return CUDA_ERROR_INVALID_VALUE;
        if (!standin_add_edge(to[i]->edges, &to[i]->edge_count, from[i]))
            return CUDA_ERROR_INVALID_VALUE;
        to[i]->edge_data[to[i]->edge_count - 1] = edge_data ? edge_data[i] : (CUgraphEdgeData){0};
    }
    return CUDA_SUCCESS;
}

/* The shim goes on if this fails, so it is not among the calls that a test may make fail. */
CUresult cuGraphRemoveDependencies(CUgraph graph, const CUgraphNode *from, const CUgraphNode *to,
                                   const CUgraphEdgeData *edge_data, size_t count)
{
    LOCKED();
    CUgraphNode node = *to;
    for (size_t i = 0; count == 1 && !edge_data && i < node->edge_count; i++) {
        if (node->edges[i] != *from || node->edge_data[i].type)
            continue;
        size_t later = --node->edge_count - i;
        memmove(&node->edges[i], &node->edges[i + 1], later * sizeof(CUgraphNode));
        memmove(&node->edge_data[i], &node->edge_data[i + 1], later * sizeof *node->edge_data);
        return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphKernelNodeGetParams(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS *kernel)
{
    MAY_FAIL();
    *kernel =
        (CUDA_KERNEL_NODE_PARAMS){NULL, node->is_check ? node->kernel.blocks : 1, 1, .gridDimZ = 1};
    return node->type == CU_GRAPH_NODE_TYPE_KERNEL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphKernelNodeGetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                       CUkernelNodeAttrValue *value)
{
    MAY_FAIL();
    value->cooperative = node->is_cooperative;
    return node->type == CU_GRAPH_NODE_TYPE_KERNEL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphKernelNodeSetAttribute(CUgraphNode node, CUkernelNodeAttrID attribute,
                                       const CUkernelNodeAttrValue *value)
{
    MAY_FAIL();
    return node->type == CU_GRAPH_NODE_TYPE_KERNEL ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphDestroyNode(CUgraphNode node)
{
    CUgraph graph = node->graph;
    size_t kept = 0;
    for (size_t n = 0; n < graph->node_count; n++) {
        CUgraphNode other = graph->nodes[n];
        for (size_t i = 0; i < other->edge_count; i++)
            if (other->edges[i] == node)
                other->edges[i] = other->edges[--other->edge_count];
        if (other != node)
            graph->nodes[kept++] = other;
    }
    graph->node_count = kept;
    free(node);
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetDependentNodes(CUgraphNode node, CUgraphNode *dependents,
                                      CUgraphEdgeData *edge_data, size_t *count)
{
    MAY_FAIL();
    *count = 0;
    for (size_t n = 0; n < node->graph->node_count; n++) {
        CUgraphNode other = node->graph->nodes[n];
        for (size_t i = 0; i < other->edge_count; i++) {
            if (other->edges[i] == node && dependents) {
                dependents[*count] = other;
                edge_data[*count] = other->edge_data[i];
            }
            *count += other->edges[i] == node;
        }
    }
    return CUDA_SUCCESS;
}

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    *count = graph->node_count;
    memcpy(nodes, graph->nodes, *count * sizeof(CUgraphNode));
    return CUDA_SUCCESS;
}

CUresult cuGraphGetRootNodes(CUgraph graph, CUgraphNode *nodes, size_t *count)
{
    *count = 0;
    for (size_t i = 0; i < graph->node_count; i++)
        *count += !graph->nodes[i]->edge_count;
    return nodes ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

CUresult cuGraphNodeGetType(CUgraphNode node, CUgraphNodeType *type)
{
    MAY_FAIL();
    *type = node->type;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetDependencies(CUgraphNode node, CUgraphNode *edges,
                                    CUgraphEdgeData *edge_data, size_t *count)
{
    *count = node->edge_count;
    memcpy(edges, node->edges, *count * sizeof(CUgraphNode));
    memcpy(edge_data, node->edge_data, *count * sizeof *edge_data);
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiate(CUgraphExec *executable, CUgraph graph, unsigned long long flags)
{
    LOCKED();
    graph->references++;
    *executable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
    return cuGraphDestroy((CUgraph)executable);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
    LOCKED();
    if (standin_told_to_fail("cuGraphLaunch silently", NULL))
        return CUDA_SUCCESS;
    ((CUgraph)executable)->references++;
    standin_enqueue((CUgraph)executable);
    return CUDA_SUCCESS;
}

CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned references,
                            unsigned flags)
{
    MAY_FAIL();
    *object = malloc(sizeof **object);
    **object = (struct CUuserObject_st){data, destroy, NULL};
    return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
    MAY_FAIL();
    object->next = graph->objects;
    graph->objects = object;
    return CUDA_SUCCESS;
}
