/* The stream captures that are under way, with the ops that the hooks have seen go into each. Their
 * checks are added when the capture ends, and all that comes behind each op is known. */
#pragma once

#include "core/schedule/schedule.h"
#include "shim/exec/context.h"

struct qs_capture_state {
    CUstreamCaptureStatus status;
    cuuint64_t id;
    CUgraph graph; /* null outside a capture */
    const CUgraphNode *dependencies;
    size_t dependency_count;
};

/* False if the stream cannot be used. */
bool qs_query_capture(CUstream stream, struct qs_capture_state *state);

/* For a call that is not checked. True if the driver will not say. */
bool qs_may_be_capturing(CUstream stream);

enum { QS_MAX_DEPENDENCIES = 8 };

/* What an op's first node waits for. */
struct qs_op_start {
    cuuint64_t capture;
    size_t count;
    CUgraphNode nodes[QS_MAX_DEPENDENCIES];
};

struct qs_captured_op {
    struct qs_scheduled_op scheduled;
    struct qs_context *context; /* null if it has no checks */
    struct qs_op_start start;
    CUgraphNode last; /* all its other nodes are in front of this one */
    struct qs_captured_op *next;
};

struct qs_captured {
    struct qs_captured_op *ops; /* in their order */
    bool has_checks_in_stream;  /* some call's were not left to the scheduler */
};

/* For a stream that has just begun to capture. */
void qs_capture_began(CUstream stream);

/* For a stream whose capture is over. The caller frees the ops. */
struct qs_captured qs_capture_ended(CUstream stream);
void qs_free_captured_ops(struct qs_captured_op *ops);

bool qs_some_stream_captures(void);

/* Whether the nodes and edges that checks add must not depend on sizes, addresses or earlier
 * graphs. cuGraphExecUpdate needs that of two captures. PyTorch never calls it, and other hosts do.
 * Once false, it stays so. */
bool qs_graphs_keep_topology(void);

/* Before the op. False if its stream is in no capture whose beginning was seen, or if the op waits
 * for too many nodes. */
bool qs_note_op_start(const struct qs_capture_state *state, struct qs_op_start *start);

/* For checks that are launched in a capturing stream. */
void qs_note_launch_in_capture(cuuint64_t capture);

/* After the op, which is copied. Its `last` is filled in, and the capture takes over its checks. */
enum qs_outcome qs_note_captured_op(CUstream stream, const struct qs_captured_op *op);
