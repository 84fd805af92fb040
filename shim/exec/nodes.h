/* A call's checks as nodes of the graph that its stream is capturing. */
#pragma once

#include "shim/exec/context.h"
#include "shim/exec/executor.h"

struct qs_capture {
    CUstreamCaptureStatus status;
    cuuint64_t id;
    CUgraph graph; /* null outside a capture */
    const CUgraphNode *dependencies;
    size_t dependency_count;
};

/* False if the stream cannot be used. */
bool qs_query_capture(CUstream stream, struct qs_capture *capture);

/* Once the op has been captured. */
enum qs_outcome qs_add_nodes(struct qs_pending_call *pending);

/* For a call that is not checked. True if the driver will not say. */
bool qs_may_be_capturing(CUstream stream);
