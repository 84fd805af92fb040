/* A capture whose beginning came through a hook will end through one, so its checks can wait until
 * then. In any other, they are launched in the stream. */
#include "shim/hooks/launch/capture.h"

#include <errno.h>

#include "shim/exec/graph.h"
#include "shim/init.h"
#include "shim/intercept.h"
#include "shim/stack.h"

CUresult qs_after_begin_capture(CUresult result, CUstream stream)
{
    int host_errno = errno;
    if (result == CUDA_SUCCESS && qs_process_enabled())
        qs_capture_began(stream);
    errno = host_errno;
    return result;
}

struct ended {
    CUgraph graph; /* null if the capture failed */
    struct qs_captured captured;
};

static void add_checks(void *context)
{
    const struct ended *ended = context;
    if (ended->graph)
        qs_add_checks_to_graph(ended->graph, ended->captured);
    qs_free_captured_ops(ended->captured.ops);
}

CUresult qs_after_end_capture(CUresult result, CUstream stream, const CUgraph *graph)
{
    /* A call that the driver refuses may leave the capture open. */
    if (!qs_some_stream_captures() || (result != CUDA_SUCCESS && qs_may_be_capturing(stream)))
        return result;
    int host_errno = errno;
    struct ended ended = {result == CUDA_SUCCESS && graph ? *graph : NULL,
                          qs_capture_ended(stream)};
    qs_with_stack(add_checks, &ended);
    errno = host_errno;
    qs_report_if_stopped();
    return result;
}
