/* The driver's graph functions, as the shim uses them. */
#include "shim/exec/nodes.h"

bool qs_find_dependents(CUgraphNode node, struct qs_dependents *dependents)
{
    dependents->of = node;
    if (!QS_MUST(cuGraphNodeGetDependentNodes_v2, node, NULL, NULL, &dependents->count))
        return false;
    size_t count = dependents->count;
    if (!count)
        return true;
    /* Without somewhere to put edge data, the query fails if there is any. */
    dependents->at = calloc(count, sizeof(CUgraphNode) + sizeof(CUgraphEdgeData));
    return dependents->at && QS_MUST(cuGraphNodeGetDependentNodes_v2, node, dependents->at,
                                     (CUgraphEdgeData *)(dependents->at + count), &count);
}

/* Beside such an edge, the driver gives the launch a branch of its own. It refuses for a
 * programmatic edge, and in a graph that allocates memory, which costs only that branch. */
void qs_remove_implied_edges(CUgraph graph, const struct qs_dependents *dependents)
{
    for (size_t i = 0; dependents->edges_are_implied && i < dependents->count; i++)
        qs_driver.cuGraphRemoveDependencies_v2(graph, &dependents->of, &dependents->at[i], NULL, 1);
}

bool qs_is_kernel(CUgraphNode node)
{
    CUgraphNodeType type;
    return QS_ASK(cuGraphNodeGetType, node, &type) && type == CU_GRAPH_NODE_TYPE_KERNEL;
}

static bool find_kernel(CUgraphNode node, CUDA_KERNEL_NODE_PARAMS_v2 *kernel)
{
    return qs_is_kernel(node) && QS_ASK(cuGraphKernelNodeGetParams_v2, node, kernel);
}

/* A cooperative kernel must have the GPU to itself. */
bool qs_takes_early_edge(const struct qs_dependents *dependents, CUcontext context)
{
    CUDA_KERNEL_NODE_PARAMS_v2 kernel;
    CUkernelNodeAttrValue attribute;
    return dependents->count == 1 && find_kernel(dependents->at[0], &kernel) &&
           (!kernel.ctx || kernel.ctx == context) &&
           QS_ASK(cuGraphKernelNodeGetAttribute, dependents->at[0], CU_LAUNCH_ATTRIBUTE_COOPERATIVE,
                  &attribute) &&
           !attribute.cooperative;
}

struct qs_kernel_size qs_size_of(CUgraphNode node)
{
    CUDA_KERNEL_NODE_PARAMS_v2 kernel;
    if (!find_kernel(node, &kernel))
        return (struct qs_kernel_size){0};
    int registers;
    if (!kernel.func || qs_driver.cuFuncGetAttribute(&registers, CU_FUNC_ATTRIBUTE_NUM_REGS,
                                                     kernel.func) != CUDA_SUCCESS)
        registers = 0;
    return (struct qs_kernel_size){(uint64_t)kernel.gridDimX * kernel.gridDimY * kernel.gridDimZ,
                                   registers * kernel.blockDimX * kernel.blockDimY *
                                       kernel.blockDimZ};
}

void qs_wait_for(struct qs_edges *edges, CUgraphNode node)
{
    for (size_t i = 0; i < edges->count; i++)
        if (edges->from[i] == node)
            return;
    if (node)
        edges->from[edges->count++] = node;
}

CUgraphNode qs_add_kernel_node(struct qs_graph_edit *edit, CUfunction kernel, uint32_t blocks,
                               const void *argument, const struct qs_edges *edges)
{
    void *arguments[] = {(void *)argument};
    /* The driver wants the rest of the union zeroed too. */
    CUgraphNodeParams parameters;
    memset(&parameters, 0, sizeof parameters);
    parameters.type = CU_GRAPH_NODE_TYPE_KERNEL;
    parameters.kernel = (CUDA_KERNEL_NODE_PARAMS_v3){
        kernel, blocks, 1, 1, QS_THREADS, 1, 1, .kernelParams = arguments};
    CUgraphNode node;
    if (!QS_MUST(cuGraphAddNode_v2, &node, edit->graph, edges->count ? edges->from : NULL,
                 edges->count ? edges->data : NULL, edges->count, &parameters))
        return NULL;
    return edit->added[edit->count++] = node;
}

CUgraphNode qs_add_empty_node(struct qs_graph_edit *edit, CUgraphNode behind)
{
    CUgraphNode node;
    if (!QS_MUST(cuGraphAddEmptyNode, &node, edit->graph, &behind, 1))
        return NULL;
    return edit->added[edit->count++] = node;
}

void qs_undo_edit(struct qs_graph_edit *edit)
{
    while (edit->count)
        qs_driver.cuGraphDestroyNode(edit->added[--edit->count]);
}
