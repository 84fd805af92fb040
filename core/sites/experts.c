/* Follows each thread from an MoE's first GEMM to its second. */
#include "core/sites/experts.h"

static _Thread_local struct {
    /* The sites with no anchor since an op on the rows of experts. The count includes that op. */
    int after_experts_count;
    struct qs_known_site *after_experts[QS_MAX_STEPS];
    /* Which rows an MoE's first GEMM has written, of how many, until the next anchored site. */
    struct qs_rows expert_rows;
    uint64_t expert_row_count;
} place;

/* A quantizer between an MoE's two GEMMs has the experts' rows, even if there are as many as the
 * batch has. The model's first pass shows that. */
void qs_follow_experts(const struct qs_call *call, struct qs_known_site *entry, bool has_anchor)
{
    if (!has_anchor) {
        if (entry && place.after_experts_count > 0 && place.after_experts_count <= QS_MAX_STEPS)
            place.after_experts[place.after_experts_count++ - 1] = entry;
        return;
    }
    bool is_permuted = call->op->kind == QS_OP_MOE && call->traits.rows.source != QS_ROWS_OF_BATCH;
    for (int i = 1; is_permuted && i < place.after_experts_count; i++)
        place.after_experts[i - 1]->is_permuted = true;
    place.after_experts_count = is_permuted;
}

/* Under expert parallelism, the first GEMM leaves other ranks' rows unwritten, and the quantizer
 * behind it is not told which. The lists stay allocated, since the second GEMM reads them too. */
void qs_pass_on_expert_rows(const struct qs_primary_operands *primary, bool has_anchor,
                            struct qs_job_header *header)
{
    if (!has_anchor) {
        if (header->quantizes && place.expert_row_count &&
            header->row_count == place.expert_row_count)
            header->rows = place.expert_rows;
        return;
    }
    bool expands = header->rows.source == QS_ROWS_LISTED && primary->input &&
                   (uint64_t)primary->input->view.shape[0] < header->row_count;
    place.expert_row_count = expands ? header->row_count : 0;
    if (expands)
        place.expert_rows = header->rows;
}

void qs_experts_forget(void)
{
    memset(&place, 0, sizeof place);
}
