/* What the stand-in driver's streams need of its graphs. */
#pragma once

#include "device/checks/non_finite/weight_probe.h"
#include "device/protocol/job_list.h"
#include "driver.h"

enum { MAX_EDGES = 24, MAX_NODES = 1024 };

struct CUgraphNode_st {
    CUgraph graph;
    CUgraphNodeType type;
    bool is_check, is_cooperative;
    union {
        struct {
            size_t argument_bytes;
            uint32_t blocks;
            union {
                struct qs_long_list argument;
                struct qs_weight_probe probe;
            };
        } kernel;
        struct {
            void *to;
            const void *from; /* null: fill with `value` */
            int value;
            size_t bytes;
        } copy;
    };
    size_t edge_count;
    CUgraphNode edges[MAX_EDGES];
    CUgraphEdgeData edge_data[MAX_EDGES];
    bool done;
};

struct CUgraph_st {
    int references, launches;
    size_t node_count;
    CUgraphNode nodes[MAX_NODES];
    CUuserObject objects;
};

CUgraph standin_new_graph(void);
void standin_enqueue(CUgraph graph);
/* False if it is there already. */
bool standin_add_edge(CUgraphNode *edges, size_t *count, CUgraphNode from);
CUgraphNode standin_add_node(CUgraph graph, CUgraphNode node, const CUgraphNode *edges,
                             size_t count);
CUgraphNode standin_kernel_node(CUfunction function, uint32_t blocks, uint32_t lanes,
                                void *argument);
CUgraphNode standin_copy_node(CUdeviceptr to, CUdeviceptr from, int value, size_t bytes);
