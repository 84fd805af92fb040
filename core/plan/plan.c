/* Picks the checks for a call at the current level. */
#include "core/plan/plan.h"

#include "core/arming.h"
#include "core/options.h"
#include "core/plan/checks.h"
#include "core/plan/quantizer.h"
#include "core/plan/recording.h"
#include "core/plan/scaled_tensor.h"
#include "core/plan/watched.h"
#include "core/sites/baselines.h"
#include "core/sites/loading.h"
#include "core/sites/parameters.h"
#include "core/sites/recent_writes.h"
#include "core/sites/sites.h"
#include "device/checks/non_finite/weight_probe.h"

/* Up to these sizes a whole scan costs about as much as a sample. */
enum { SMALL_WEIGHT_BYTES = 1 << 20, SMALL_WEIGHT_SCALE_BYTES = 4 << 20 };

/* The weights that are sampled wherever they are large. */
static bool may_sample(const struct qs_call_operand *operand)
{
    if (qs_options.trap || qs_options.level == QS_LEVEL_DEEP)
        return false;
    return operand->role == QS_WEIGHT ||
           (operand->role == QS_WEIGHT_SCALE && qs_options.level == QS_LEVEL_FAST);
}

static bool is_scanned(const struct qs_call *call, const struct qs_call_operand *operand,
                       const struct qs_plan *plan)
{
    if (!qs_is_present(&operand->view) || !qs_formats[operand->view.format].special ||
        operand->is_unscanned)
        return false;
    if (operand->written && operand->is_cache && !qs_writes_cache(&call->traits.rows))
        return false;
    return !operand->written || plan->scans_outputs;
}

/* A larger share would take the op's own memory bandwidth: in an MoE, far more than its few experts
 * do. */
enum { LARGEST_SHARE_BYTES = 1 << 20 };

void qs_plan_sample_if_large(struct qs_plan *plan, int slot)
{
    struct qs_job_header *header = &plan->job.header;
    const struct qs_operand *operand = &plan->job.operands[slot];
    if (qs_elements_from(&operand->shape, 0) * operand->region.codes.bytes <=
        (operand->label.role == QS_WEIGHT ? SMALL_WEIGHT_BYTES : SMALL_WEIGHT_SCALE_BYTES))
        return;
    uint64_t bytes = (uint64_t)operand->region.tiles * QS_TILE_BYTES;
    header->sampled |= 1U << slot;
    header->runs_per_roll =
        qs_most(header->runs_per_roll, qs_runs_per_roll(bytes, LARGEST_SHARE_BYTES));
}

static enum qs_outcome add_operand(const struct qs_call *call,
                                   const struct qs_call_operand *operand, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    enum qs_outcome outcome =
        qs_lower(operand, header->row_count, &plan->job.operands[plan->operand_count]);
    if (outcome != QS_CHECKED)
        return outcome;
    if (!operand->is_cache)
        qs_leave_out_spare_bytes(call, operand, &plan->job.operands[plan->operand_count].region);
    plan->sources[plan->operand_count] = (uint8_t)(operand - call->operands);
    uint16_t bit = 1U << plan->operand_count++;
    if (operand->is_cache)
        header->caches |= bit;
    if (operand->written)
        header->written |= bit;
    if (operand->is_cache || operand->written)
        return QS_CHECKED;

    header->read |= bit;
    if (qs_is_weight(operand->role))
        header->weights |= bit;
    if (header->weights & bit || operand->is_static)
        header->constants |= bit;
    if (qs_is_overwritten(call, &operand->view))
        plan->in_front = true;
    else if (may_sample(operand))
        qs_plan_sample_if_large(plan, plan->operand_count - 1);
    return QS_CHECKED;
}

enum qs_outcome qs_plan_new_operands(const struct qs_call *call, struct qs_plan *plan)
{
    enum qs_outcome outcome = QS_CHECKED;
    for (; plan->operands_seen < call->count && outcome == QS_CHECKED; plan->operands_seen++)
        if (is_scanned(call, &call->operands[plan->operands_seen], plan))
            outcome = add_operand(call, &call->operands[plan->operands_seen], plan);
    return outcome;
}

/* The first element and others scattered over the weight, at the same places on every run. */
static void pick_samples(const struct qs_view *weight, const uint8_t **samples)
{
    for (uint64_t i = 0; i < QS_WEIGHT_SAMPLES; i++) {
        int64_t offset = 0;
        for (int axis = 0; axis < weight->rank; axis++) {
            uint64_t index = i * (2 * axis + 1) * 0x9E3779B1U % weight->shape[axis];
            offset += (int64_t)index * weight->stride[axis];
        }
        samples[i] = (const uint8_t *)weight->data + offset * qs_element_bytes(weight->format);
    }
}

static struct qs_primary_operands primary_operands_of(const struct qs_call *call)
{
    struct qs_primary_operands primary = {0};
    for (int i = call->count - 1; i >= 0; i--) {
        const struct qs_call_operand *operand = &call->operands[i];
        if (!qs_is_present(&operand->view) || operand->view.layout != QS_STRIDED ||
            (operand->is_unscanned && operand->role != QS_WEIGHT))
            continue;
        if (operand->is_cache)
            primary.cache = operand;
        else if (operand->role == QS_WEIGHT)
            primary.weight = operand;
        else if (operand->role == QS_INPUT && !operand->is_static)
            primary.input = operand;
        else if (operand->role == QS_OUTPUT)
            primary.output = operand;
    }
    return primary;
}

/* The last axis is the hidden one, or the last two where there are heads. */
static uint64_t row_count(const struct qs_call *call, const struct qs_call_operand *input)
{
    const struct qs_view *view = &input->view;
    if (input->has_token_axis)
        return view->shape[input->token_axis];
    const struct qs_rows *rows = &call->traits.rows;
    int axes = view->rank - (qs_writes_cache(rows) || qs_reads_cache(rows) ? 2 : 1);
    uint64_t count = view->shape[0];
    for (int axis = 1; axis < axes; axis++)
        count *= view->shape[axis];
    return count;
}

/* The first GEMM of an MoE turns each token into a row for each of its experts, and its lists speak
 * of those rows. */
static uint64_t rows_of_call(const struct qs_call *call, const struct qs_primary_operands *primary)
{
    uint64_t read = primary->input ? row_count(call, primary->input) : 0;
    uint64_t written = primary->output ? row_count(call, primary->output) : 0;
    enum qs_row_source source = call->traits.rows.source;
    bool expands =
        call->op->kind == QS_OP_MOE && (source == QS_ROWS_LISTED || source == QS_ROWS_BELOW);
    return !primary->input || (expands && written > read) ? written : read;
}

static void plan_labels(const struct qs_call *call, const struct qs_primary_operands *primary,
                        struct qs_job_header *header)
{
    if (qs_writes_cache(&header->rows))
        qs_arming_notice_writer();
    header->labels_batch =
        qs_writes_cache(&header->rows) ||
        (call->op->kind == QS_OP_ATTENTION && header->rows.source != QS_ROWS_OF_BATCH &&
         qs_arms_by_attention(primary->cache && qs_reads_cache(&header->rows)));
    if (header->labels_batch)
        header->write_number = qs_number_write();
}

/* Returns whether the op may be a model's head: the last GEMM of a pass, in an engine or with a
 * weight that is not quantized. */
static bool place_in_model(const struct qs_call *call, struct qs_primary_operands primary,
                           struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    struct qs_visit visit = qs_site_of(call, &primary, header);
    plan->site_calls = visit.calls;
    plan->first_run = plan->site_calls <= 1;
    plan->weight_site = visit.weight_site ? visit.weight_site : header->site;
    plan_labels(call, &primary, header);
    header->kv = qs_plan_kv_scales(call, &primary);
    header->page_size = primary.cache ? (uint32_t)qs_page_size(primary.cache) : 1;
    header->loading = qs_loading_note_call(call, &primary, plan->first_run);
    if (!primary.weight)
        return false;
    pick_samples(&primary.weight->view, header->samples);
    return visit.may_end_pass && call->op->kind == QS_OP_GEMM &&
           (qs_writes_made() || qs_formats[primary.weight->view.format].bits > 8);
}

/* No checked op reads the logits, so every level scans them where they are made. */
static enum qs_outcome add_logits(const struct qs_call *call, struct qs_plan *plan)
{
    enum qs_outcome outcome = QS_CHECKED;
    plan->scans_outputs = true;
    for (int i = 0; i < plan->operands_seen && outcome == QS_CHECKED; i++)
        if (call->operands[i].written && is_scanned(call, &call->operands[i], plan))
            outcome = add_operand(call, &call->operands[i], plan);
    return outcome;
}

static void name_writer(const struct qs_call *call, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    QS_FOR_OPERANDS (i, header->read & ~header->constants) {
        const char *writer = qs_writer_of(&call->operands[plan->sources[i]].view);
        if (!header->written_by)
            header->written_by = writer;
        header->written_by_mask |= (writer && writer == header->written_by) << i;
    }
}

enum qs_outcome qs_plan_call(const struct qs_call *call, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    *header = (struct qs_job_header){.commands = qs_commands_obeyed(),
                                     .traps = qs_options.trap,
                                     .is_deep = qs_options.level >= QS_LEVEL_DEEP,
                                     .quantizes = call->op->kind == QS_OP_QUANTIZE,
                                     .receives = call->traits.receives,
                                     .warms_up = call->traits.warms_up,
                                     .has_tactic = call->traits.has_tactic,
                                     .tactic = call->traits.tactic,
                                     .rows = call->traits.rows};
    struct qs_primary_operands primary = primary_operands_of(call);
    header->row_count = rows_of_call(call, &primary);
    plan->operand_count = plan->operands_seen = 0;
    plan->free_tallies = plan->unbudgeted = 0;
    plan->checks_in[QS_PRE_OP] = plan->checks_in[QS_POST_OP] = 0;
    plan->is_after_op = false;
    plan->asserts_from = 0;
    plan->in_front = qs_options.trap;
    plan->is_recorded = qs_is_recorded(call, &primary);
    plan->scans_outputs = qs_options.level >= QS_LEVEL_FULL || plan->is_recorded;
    enum qs_outcome outcome = qs_plan_new_operands(call, plan);
    if (outcome != QS_CHECKED)
        return outcome;
    bool scans = plan->operand_count || (call->expects_results && plan->scans_outputs);
    bool may_be_head =
        (scans || qs_shape_severity(call) != QS_NOTE) && place_in_model(call, primary, plan);
    if (!scans)
        return QS_NOTHING_TO_SCAN;
    if (may_be_head && !plan->scans_outputs && (outcome = add_logits(call, plan)) != QS_CHECKED)
        return outcome;
    plan->closes = header->written || (call->expects_results && plan->scans_outputs);
    /* An output that is not scanned may still be recomputed or recorded. */
    plan->closes |= header->is_deep && qs_is_recomputable(&call->traits.multiplication);
    plan->closes |= plan->is_recorded;
    if (call->on_gpu)
        name_writer(call, plan);
    qs_age_quantizers();
    if (header->kv.checked)
        qs_count_planned(QS_CHECK_KV_SCALES, QS_CHECKED);
    qs_plan_checks(call, plan);
    if (primary.weight && header->read)
        qs_lower_watched(call, primary.weight, plan);
    return header->site == QS_NO_SITE ? QS_OVER_LIMIT : QS_CHECKED;
}

enum qs_outcome qs_plan_after_op(const struct qs_call *call, struct qs_plan *plan)
{
    if (!plan->closes)
        return QS_CHECKED;
    plan->is_after_op = true;
    enum qs_outcome outcome = qs_lower_quantizers(call, plan);
    qs_plan_checks(call, plan);
    if (plan->is_recorded)
        qs_plan_recording(call, plan);
    return outcome;
}

/* A failed assertion ends the context, so a check behind the op would never run. While an engine
 * warms up, every such call is checked in front of the op. */
void qs_plan_for_assertion(struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    header->op_asserts =
        plan->asserts_from && plan->asserts_from <= header->generation + 1 && !header->in_graph;
    header->checks_every_scale = header->op_asserts && !qs_armed();
    plan->in_front |= header->checks_every_scale;
}

void qs_plan_attach(struct qs_plan *plan, struct qs_memory *memory, struct qs_mailbox *mailbox)
{
    struct qs_job_header *header = &plan->job.header;
    bool is_first = !header->memory;
    header->memory = memory;
    header->pass = &memory->passes[header->pass_number];
    if (is_first && header->watched.tensor_count) {
        bool has_cells = qs_baselines_attach(header);
        if (header->watched.weight_count)
            qs_count_planned(QS_CHECK_DRIFT, has_cells ? QS_CHECKED : QS_OVER_LIMIT);
    }
    header->mailbox = mailbox;
    if (header->generation)
        qs_parameters_attach(header, plan->first_run);
    struct qs_factor *query = &header->kv.query;
    if (query->kind && query->tensors[0])
        *query =
            (struct qs_factor){query->name, {header->pass->query_scales}, {1}, 1, 0, query->kind};
}

void qs_plan_attach_recorder(struct qs_plan *plan, struct qs_recorder *recorder,
                             struct qs_sample_ring *ring)
{
    plan->job.header.recorder = plan->is_recorded ? recorder : NULL;
    plan->job.header.ring = ring;
}

void qs_plan_drop_outputs(struct qs_plan *plan)
{
    plan->job.header.written = plan->checks_in[QS_POST_OP] = 0;
}
