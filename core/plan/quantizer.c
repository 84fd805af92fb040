/* Lowers a quantizer's operands to grids, and remembers where its codes went. */
#include "core/plan/quantizer.h"

#include "core/plan/checks.h"
#include "device/common/rows.h"
#include "device/format/decode.h"

enum { REMEMBERED = 4, CALLS_TO_LIVE = 8 };

static _Thread_local struct {
    struct qs_recent_quantizer recent[REMEMBERED];
    uint64_t count, calls;
} thread;

static bool lower_grids(const struct qs_call *call, const struct qs_quantization *from,
                        const struct qs_job_header *header, struct qs_quantizer *to)
{
    const struct qs_call_operand *result = &call->operands[from->result];
    bool splits_byte = qs_formats[result->view.format].bits == 4 && to->block % 2;
    const struct qs_rows *rows = &call->traits.rows;
    bool is_per_expert = rows->source == QS_ROWS_COUNTS &&
                         rows->lists[0].count == from->global_count &&
                         to->rows % from->global_count == 0;
    if (splits_byte ||
        (from->global_count > 1 && from->global_count != to->rows && !is_per_expert) ||
        !qs_lower_grid(&call->operands[from->source], to->rows, to->columns, header, &to->source) ||
        !qs_lower_grid(result, to->rows, to->columns, header, &to->result))
        return false;
    if (from->scales == QS_NO_OPERAND)
        return true;
    const struct qs_call_operand *scales = &call->operands[from->scales];
    to->scale_reach = scales->is_cache ? 0 : scales->use.reach;
    return scales->is_cache == result->is_cache &&
           qs_lower_grid(scales, to->rows, to->row_blocks, header, &to->scales);
}

static bool is_one_matrix(const struct qs_quantizer *quantizer)
{
    const struct qs_grid *result = &quantizer->result, *scales = &quantizer->scales;
    uint64_t bits = ((uintptr_t)result->base | result->row_stride) * 8 |
                    (uint64_t)(quantizer->block | quantizer->columns) * result->bits;
    return !result->pages && !quantizer->global_rows && result->group_rows >= quantizer->rows &&
           scales->group_rows >= quantizer->rows && (scales->bits == 8 || scales->bits == 32) &&
           bits % 32 == 0;
}

/* 0 wherever qs_is_certain may hold once a KV write has run, since underflow then counts. */
static uint32_t ignored_codes(const struct qs_job *job, const struct qs_quantizer *quantizer)
{
    const struct qs_grid *source = &quantizer->source;
    if (qs_keeps_batch_order(job) || job->header.labels_batch || quantizer->columns == 1)
        return 0;
    uint32_t sign = 1U << (source->bits - 1), low_bytes = sign / 128 - 1, code = 0;
    for (uint32_t bit = sign / 2; bit > low_bytes; bit /= 2)
        if (qs_decode((enum qs_format)source->format, code | bit | low_bytes) < quantizer->epsilon)
            code |= bit | low_bytes;
    return code * qs_codes_of((enum qs_format)source->format).lowest;
}

static enum qs_outcome lower(const struct qs_call *call, int number, struct qs_plan *plan)
{
    const struct qs_quantization *from = &call->traits.quantizations[number];
    const struct qs_call_operand *source = &call->operands[from->source];
    if (!qs_is_present(&source->view) || qs_is_overwritten(call, &source->view) ||
        (from->scales != QS_NO_OPERAND &&
         qs_severity_of_mismatch(&call->operands[from->scales].shape_mismatch) == QS_ERROR))
        return QS_NOTHING_TO_SCAN;
    enum qs_format result = call->operands[from->result].view.format;
    if (!qs_range_of(result).largest || result == QS_E8M0 ||
        !qs_formats[from->scale_format].special || !qs_formats[source->view.format].special ||
        source->view.format == QS_E8M0 ||
        (from->is_static && result != QS_E4M3 && result != QS_E5M2))
        return QS_BAD_DTYPE;
    int64_t columns = source->view.shape[source->view.rank - 1];
    int64_t rows = qs_view_elements(&source->view) / columns;
    int64_t block = from->block < columns ? from->block : columns;
    int64_t row_blocks = (int64_t)qs_divide_up(columns, block);
    if (columns > INT32_MAX || rows * row_blocks * (int64_t)qs_divide_up(block, 128) > INT32_MAX)
        return QS_OVER_LIMIT;

    struct qs_operand subject;
    enum qs_outcome outcome = qs_lower(source, plan->job.header.row_count, &subject);
    if (outcome != QS_CHECKED)
        return outcome;
    float largest_code = qs_range_of(from->code_format).largest;
    float vanishing = qs_range_of(result).vanishing;
    struct qs_format_range scales = qs_range_of(from->scale_format);
    struct qs_quantizer quantizer = {
        .scales.format = QS_FP32,
        .global_label = from->global_label,
        .rows = (uint32_t)rows,
        .columns = (uint32_t)columns,
        .block = (uint32_t)block,
        .row_blocks = (uint32_t)row_blocks,
        .global = from->global,
        .global_rows = from->global_count > 1 ? (uint32_t)(rows / from->global_count) : 0,
        .global_number = (float)from->global_number,
        .full_range = from->is_static ? largest_code : largest_code * scales.largest,
        .scale_limit = largest_code * scales.vanishing,
        .result_limit = from->is_static                 ? vanishing
                        : from->scales == QS_NO_OPERAND ? 2 * vanishing
                                                        : 0,
        .epsilon = (float)from->epsilon,
        .global_form = from->global_form,
        .is_static = from->is_static,
        .has_codes = result == from->code_format && qs_formats[result].bits <= 8};
    if (!lower_grids(call, from, &plan->job.header, &quantizer))
        return QS_BAD_LAYOUT;
    quantizer.is_one_matrix = is_one_matrix(&quantizer);
    quantizer.ignored = ignored_codes(&plan->job, &quantizer);
    int slot = qs_plan_args(plan, &subject, &quantizer, sizeof quantizer, 0);
    plan->quantizers[number].slot = (uint8_t)slot;
    return slot < 0 ? QS_OVER_LIMIT : QS_CHECKED;
}

bool qs_feeds_gemm(const struct qs_call *call, const struct qs_plan *plan)
{
    return call->traits.quantization_count && plan->quantizers[0].outcome == QS_CHECKED &&
           qs_quantizer_at(&plan->job, plan->quantizers[0].slot)->has_codes &&
           !call->operands[call->traits.quantizations[0].result].is_cache;
}

void qs_forget_quantizer_of(const void *codes)
{
    for (int i = 0; i < REMEMBERED; i++)
        if (thread.recent[i].quantizer.result.base == codes)
            thread.recent[i].last_call = 0;
}

enum qs_outcome qs_lower_quantizers(const struct qs_call *call, struct qs_plan *plan)
{
    enum qs_outcome failure = call->traits.quantizations_outcome;
    for (int i = 0; i < call->traits.quantization_count; i++) {
        enum qs_outcome outcome = failure == QS_CHECKED ? lower(call, i, plan) : failure;
        plan->quantizers[i].outcome = outcome;
        failure = qs_graver_outcome(failure, outcome);
    }
    for (int i = 0; call->op->kind == QS_OP_QUANTIZE && i < call->count; i++)
        if (call->operands[i].written)
            qs_forget_quantizer_of(call->operands[i].view.data);
    if (qs_feeds_gemm(call, plan))
        thread.recent[thread.count++ % REMEMBERED] =
            (struct qs_recent_quantizer){*qs_quantizer_at(&plan->job, plan->quantizers[0].slot),
                                         plan->job.header.site, thread.calls + CALLS_TO_LIVE};
    return failure;
}

enum qs_outcome qs_plan_on_quantizers(const struct qs_call *call, struct qs_plan *plan,
                                      enum qs_check check, unsigned sorts,
                                      uint64_t (*blocks)(const struct qs_quantizer *))
{
    enum qs_outcome all = QS_NOTHING_TO_SCAN;
    for (int i = 0; i < call->traits.quantization_count; i++) {
        bool is_static = call->traits.quantizations[i].is_static;
        if (!(sorts & (is_static ? QS_STATIC_QUANTIZERS : QS_BLOCK_QUANTIZERS)))
            continue;
        enum qs_outcome outcome = plan->quantizers[i].outcome;
        if (outcome == QS_CHECKED) {
            int slot = plan->quantizers[i].slot;
            uint64_t wanted = blocks(qs_quantizer_at(&plan->job, slot));
            if (!wanted || qs_plan_check(plan, check, slot, QS_POST_OP, wanted) < 0)
                outcome = wanted ? QS_OVER_LIMIT : QS_NOTHING_TO_SCAN;
        }
        all = qs_graver_outcome(all, outcome);
    }
    return all;
}

void qs_age_quantizers(void)
{
    thread.calls++;
}

const struct qs_recent_quantizer *qs_quantizer_of(const struct qs_scaled_tensor *scaled)
{
    for (uint64_t back = 1; back <= REMEMBERED && back <= thread.count; back++) {
        const struct qs_recent_quantizer *recent =
            &thread.recent[(thread.count - back) % REMEMBERED];
        const struct qs_quantizer *made = &recent->quantizer;
        if (made->result.base == scaled->data.base)
            return recent->last_call >= thread.calls &&
                           made->result.format == scaled->data.format &&
                           made->columns <= scaled->columns && made->rows <= scaled->rows
                       ? recent
                       : NULL;
    }
    return NULL;
}
