/* Describes an op's rows to the recorder, and says how many of them a site keeps. */
#include "core/plan/recording.h"

#include "core/options.h"
#include "core/plan/activations.h"
#include "device/recorder/routes.h"

enum { WANTED_ROWS = 4 };

/* A weight's further kernels get only the rows that fit in this, and at least one. That keeps the
 * record of Llama-8B under 32 MiB with three kernels for each weight. */
enum { FURTHER_SITE_BYTES = 48 << 10 };

/* One block reads the candidates. */
enum { CANDIDATE_BYTES = 2 << 20 };

_Static_assert(sizeof(struct qs_recording) <= QS_RECORDING_SLOTS * sizeof(struct qs_operand),
               "a plain job must stay plain");

bool qs_is_recorded(const struct qs_call *call, const struct qs_primary_operands *primary)
{
    return qs_options.record && primary->weight &&
           (call->op->kind == QS_OP_GEMM || call->op->kind == QS_OP_MOE);
}

static enum qs_miss lower_product(const struct qs_call *call, struct qs_recording *to)
{
    const struct qs_multiplication *from = &call->traits.multiplication;
    if (!from->is_known)
        return QS_MISSED_NO_PRODUCT;
    if (qs_is_overwritten(call, &call->operands[from->input].view))
        return QS_MISSED_OVERWRITTEN;
    if (!qs_lower_activations(call, &to->rows))
        return QS_MISSED_LAYOUT;
    bool is_grouped = qs_is_grouped(&to->rows);
    to->shape =
        (struct qs_sample_shape){.stack = is_grouped ? to->rows.stack : 0,
                                 .first_expert = -1,
                                 .row_experts = is_grouped,
                                 .function = from->is_gated ? QS_LINEAR_AND_ACTIVATION : QS_LINEAR,
                                 .has_alpha = to->rows.alpha || to->rows.alpha_number != 1,
                                 .has_routing_weights = is_grouped && to->rows.routing,
                                 .has_bias = from->bias != QS_NO_OPERAND,
                                 .quantizes_input = from->quantizes_input};
    return to->rows.routing && !is_grouped ? QS_MISSED_LAYOUT : QS_NOT_MISSED;
}

static bool lower_mlp_input(const struct qs_moe_matrix *from, struct qs_scaled_tensor *to)
{
    int64_t rows = from->rows, blocks = qs_moe_blocks_across(from);
    int64_t elements = from->panel_bytes / qs_element_bytes(from->format);
    bool is_transposed = from->scale_layout == QS_LAYOUT_TRANSPOSED;
    struct qs_call_operand codes = {
        .role = QS_INPUT,
        .view = {from->codes, from->format, QS_STRIDED, 2, {rows, elements}, {elements, 1}}};
    struct qs_call_operand scales = {
        .role = QS_INPUT_SCALE,
        .view = {from->scales,
                 from->scale_format,
                 from->scale_layout == QS_LAYOUT_128X4 ? QS_SWIZZLED_128X4 : QS_STRIDED,
                 2,
                 {rows, blocks},
                 {is_transposed ? 1 : blocks, is_transposed ? rows : 1}}};
    *to = (struct qs_scaled_tensor){.rows = from->rows,
                                    .columns = from->columns,
                                    .matrix_rows = from->rows,
                                    .block_rows = 1,
                                    .block_columns = from->block_columns};
    return from->block_rows == 1 && qs_lower_grid(&codes, rows, from->columns, NULL, &to->data) &&
           (!from->scales || qs_lower_grid(&scales, rows, blocks, NULL, &to->scales));
}

static enum qs_miss lower_mlp(const struct qs_call *call, struct qs_recording *to)
{
    const struct qs_fused_moe *from = &call->traits.moe;
    const struct qs_moe_args *moe = &from->args;
    if (from->known == QS_OPAQUE_MLP)
        return QS_MISSED_LAYOUT;
    to->routing = moe->routing;
    to->token_scales = moe->token_scales;
    to->rows = (struct qs_activations){
        .alpha = moe->numbers[QS_GATE_UP_FACTOR],
        .alpha_number = moe->defaults[QS_GATE_UP_FACTOR],
        .output_rows = moe->input.rows,
        .output_columns = moe->output_columns,
        .positions = moe->input.rows,
        .splits = 1,
        .flags = moe->per_expert >> QS_GATE_UP_FACTOR & 1 ? QS_ALPHA_PER_MATRIX : 0};
    to->shape = (struct qs_sample_shape){
        .stack = moe->routing.stack,
        .first_expert = (int32_t)moe->routing.first_expert,
        .row_experts = (uint8_t)qs_route_length(&moe->routing),
        .function = QS_MLP,
        .has_alpha = moe->input.bits <= 8 && (to->rows.alpha || to->rows.alpha_number != 1),
        .has_routing_weights = true,
        .has_bias = from->has_bias,
        .weighs_input = moe->routing.weighs_input,
        .quantizes_input = qs_rounds_input(moe)};
    bool fits = lower_mlp_input(&moe->input, &to->rows.input) &&
                qs_lower_grid(&call->operands[from->output], moe->input.rows, moe->output_columns,
                              NULL, &to->rows.output);
    return fits ? QS_NOT_MISSED : QS_MISSED_LAYOUT;
}

static uint32_t within(uint64_t value, uint32_t least, uint32_t most)
{
    return value < least ? least : value > most ? most : (uint32_t)value;
}

/* Fills in what follows from the input and the output, for any kind of op. */
static enum qs_miss size_samples(bool is_further_site, struct qs_recording *args)
{
    struct qs_sample_shape *shape = &args->shape;
    const struct qs_activations *rows = &args->rows;
    shape->depth = rows->input.columns;
    shape->columns = rows->output_columns;
    shape->block = rows->input.scales.base || args->token_scales ? rows->input.block_columns : 0;
    shape->input_format = rows->input.data.format;
    shape->output_format = rows->splits > 1 ? QS_FP32 : rows->output.format;
    shape->input_bits = qs_formats[shape->input_format].bits;
    shape->output_bits = qs_formats[shape->output_format].bits;
    if (shape->input_format == QS_E8M0)
        return QS_MISSED_LAYOUT;

    uint64_t empty = qs_part_offset(shape, 0, QS_PART_COUNT);
    uint64_t row = qs_part_offset(shape, 1, QS_PART_COUNT) - empty;
    if (empty + row > QS_MAX_SAMPLE_BYTES || shape->stack > QS_MAX_STACK ||
        rows->positions > INT32_MAX)
        return QS_MISSED_LIMIT;
    args->most_rows = within((QS_MAX_SAMPLE_BYTES - empty) / row, 1, QS_MAX_SAMPLE_ROWS);
    args->wanted_rows =
        is_further_site ? within(FURTHER_SITE_BYTES / row, 1, WANTED_ROWS) : WANTED_ROWS;
    args->candidates = within(CANDIDATE_BYTES / row, WANTED_ROWS, QS_MAX_CANDIDATES);
    return QS_NOT_MISSED;
}

void qs_plan_recording(const struct qs_call *call, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    struct qs_recording args = {.weight_site = plan->weight_site};
    header->miss = call->traits.moe.known ? lower_mlp(call, &args) : lower_product(call, &args);
    if (!header->miss)
        header->miss = size_samples(plan->weight_site != header->site, &args);
    /* In the header, slot 0 stands for none. */
    if (!header->miss && (!plan->operand_count || plan->operand_count + QS_RECORDING_SLOTS >
                                                      QS_MAX_OPERANDS + QS_SPARE_SLOTS))
        header->miss = QS_MISSED_LIMIT;
    if (header->miss)
        return;
    header->recording = plan->operand_count;
    memcpy((char *)plan->job.operands + header->recording * sizeof(struct qs_operand), &args,
           sizeof args);
    plan->operand_count += QS_RECORDING_SLOTS;
}
