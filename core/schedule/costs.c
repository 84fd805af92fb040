/* The times of ops and jobs. A check goes at about half its pace beside an op that saturates
 * memory. */
#include "core/schedule/costs.h"

#define BYTES_PER_MICROSECOND 3e6F
#define HIDDEN_BY_SHORT_OP 2.23F
#define HIDDEN_BY_ATTENTION 11.2F
#define HIDDEN_BY_SHORTEST_GEMM 3.35F
#define PACE_BESIDE_GEMM 0.53F
#define MOST_HIDDEN 8.2F

#define COORDINATION 1.2F
#define LABELLING 1.74F
#define MISS_ON_WEIGHT 1.2F

float qs_time_hidden_by(const struct qs_call *call, const struct qs_plan *plan)
{
    if (call && call->op->kind == QS_OP_ATTENTION)
        return HIDDEN_BY_ATTENTION;
    if (!call || !plan->job.header.samples[0])
        return HIDDEN_BY_SHORT_OP;
    float time = HIDDEN_BY_SHORTEST_GEMM;
    for (const struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++)
        if (x->role == QS_WEIGHT && qs_is_present(&x->view))
            time += (float)qs_view_extent(&x->view).end / BYTES_PER_MICROSECOND * PACE_BESIDE_GEMM;
    return time < MOST_HIDDEN ? time : MOST_HIDDEN;
}

float qs_job_latency(const struct qs_job_header *header, bool opens)
{
    if (!opens)
        return COORDINATION;
    return COORDINATION + (header->labels_batch ? LABELLING : 0) +
           (header->weights ? MISS_ON_WEIGHT : 0);
}

float qs_time_to_read_activations(const struct qs_job *job, bool opens)
{
    const struct qs_job_header *header = &job->header;
    uint64_t bytes = 0;
    QS_FOR_OPERANDS (i, (opens ? header->read & ~header->constants : header->written) &
                            ~header->caches & ~header->column.inputs)
        bytes += job->operands[i].region.run_bytes * job->operands[i].region.runs;
    return (float)bytes / BYTES_PER_MICROSECOND;
}
