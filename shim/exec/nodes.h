/* Reads the host's nodes in a graph, and adds the shim's. */
#pragma once

#include "shim/exec/captures.h"

/* The host's nodes that wait for one of its own. */
struct qs_dependents {
    CUgraphNode of, *at;
    size_t count;
    bool edges_are_implied; /* by full edges to and from a launch */
};

/* The caller frees `at`. */
bool qs_find_dependents(CUgraphNode node, struct qs_dependents *dependents);

/* This cannot be undone. */
void qs_remove_implied_edges(CUgraph graph, const struct qs_dependents *dependents);

bool qs_is_kernel(CUgraphNode node);

/* Whether there is one dependent, and a kernel in `context` may have a programmatic edge to it. */
bool qs_takes_early_edge(const struct qs_dependents *dependents, CUcontext context);

/* All zeros for any other node than a kernel's. */
struct qs_kernel_size {
    uint64_t blocks;
    uint32_t registers; /* of one block, or 0 if the driver will not say */
};

struct qs_kernel_size qs_size_of(CUgraphNode node);

/* What a new node waits for. */
struct qs_edges {
    size_t count;
    CUgraphNode from[2 * QS_MAX_DEPENDENCIES + 3];
    CUgraphEdgeData data[2 * QS_MAX_DEPENDENCIES + 3];
};

/* A null node, or one that is there already, adds nothing. */
void qs_wait_for(struct qs_edges *edges, CUgraphNode node);

/* A graph, and the nodes that have been added to it. `added` has room for them all. */
struct qs_graph_edit {
    CUgraph graph;
    CUgraphNode *added;
    size_t count;
};

/* These return null if the driver fails, which stops checking. */
CUgraphNode qs_add_kernel_node(struct qs_graph_edit *edit, CUfunction kernel, uint32_t blocks,
                               const void *argument, const struct qs_edges *edges);
CUgraphNode qs_add_empty_node(struct qs_graph_edit *edit, CUgraphNode behind);

void qs_undo_edit(struct qs_graph_edit *edit);
