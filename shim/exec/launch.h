/* A call's checks as launches in its stream, or as nodes of the graph that it is capturing. */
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

/* With `is_early` it may be set up while the op still runs: its kernel waits for the op's end. */
enum qs_outcome qs_launch_job(const struct qs_pending_call *pending, const struct qs_job *job,
                              bool is_early);

/* Once the op has been captured. */
enum qs_outcome qs_add_nodes(struct qs_pending_call *pending);

/* For a call that is not checked. True if the driver will not say. */
bool qs_may_be_capturing(CUstream stream);
