/* An executor with no reporter: it plans the call as the shim does, gives the checks what they
 * remembered then, and reads their mailbox itself. */
#include "cli/explain/explain.h"

#include "cli/explain/fields.h"
#include "cli/util/fields.h"
#include "cli/util/terminal.h"
#include "core/log/finding.h"
#include "core/plan/launches.h"
#include "core/plan/lower.h"
#include "device/run.h"

/* The zeros around an activation's window are scanned too. */
#define MOST_SCANNED ((int64_t)1 << 32)

/* A weight has no rows to class, so its window is scanned by itself. */
static bool stands_alone(const struct qs_saved *saved, int index)
{
    const struct qs_call_operand *operand = &saved->call.operands[index];
    return saved->operands[index].is_cut && operand->role == QS_WEIGHT && !operand->is_cache &&
           !saved->call.traits.quantization_count;
}

static int operand_named(const struct qs_saved *saved, const char *name)
{
    for (int i = 0; i < saved->call.count; i++)
        if (saved->call.operands[i].name == name)
            return i;
    return QS_NO_OPERAND;
}

static void keep_to_windows(const struct qs_saved *saved, struct qs_job *job)
{
    QS_FOR_OPERANDS (i, (job->header.read | job->header.written) & ~job->header.caches) {
        int index = operand_named(saved, job->operands[i].label.name);
        struct qs_call_operand part = saved->call.operands[index];
        const struct qs_window *window = &saved->operands[index].window;
        if (stands_alone(saved, index)) {
            part.view.data =
                (const uint8_t *)part.view.data + qs_element_offset(&part.view, window->start);
            memcpy(part.view.shape, window->shape, sizeof part.view.shape);
            qs_lower(&part, job->header.row_count, &job->operands[i]);
        }
        if (qs_view_elements(&part.view) > MOST_SCANNED)
            qs_refuse("%s: `%s` has over 2^32 elements, which is more than can be checked again.",
                      saved->path, part.name);
    }
    /* The zeros around a scale's window would be taken for scales that erase their data. */
    QS_FOR_OPERANDS (i, job->header.scaled_tensors) {
        struct qs_scaled_tensor *scaled = &job->operands[i].scaled;
        const char *scale = job->operands[scaled->scale_operand].label.name;
        if (saved->operands[operand_named(saved, scale)].is_cut) {
            scaled->data.base = NULL;
            scaled->flags &= ~(QS_MAY_BE_SHARDED | QS_COUNTS_CODES);
        }
    }
}

static void widen(const struct qs_saved *saved, struct qs_element_location *element)
{
    int index = operand_named(saved, element->label.name);
    if (index == QS_NO_OPERAND || !stands_alone(saved, index))
        return;
    const struct qs_view *view = &saved->call.operands[index].view;
    const int64_t *start = saved->operands[index].window.start;
    struct qs_shape part = element->shape;
    uint64_t first = 0;
    for (int axis = 0; axis < part.rank; axis++) {
        element->shape.extent[axis] = view->shape[axis];
        first = first * view->shape[axis] + start[axis] +
                element->first / qs_elements_from(&part, axis + 1) % part.extent[axis];
    }
    bool is_offset = element->zone == QS_IN_K_PADDING || element->zone == QS_IN_SCALE_PADDING;
    element->first = is_offset ? element->first + qs_element_offset(view, start) : first;
}

/* A KV write had already replaced the scale that it remembered, but its finding has the old one. It
 * also has the scale of another reader, which then stands in for the writer's. */
static void restore_kv_scales(const struct qs_saved *saved, struct qs_job_header *header)
{
    float(*written)[QS_HEADS_COMPARED] =
        header->memory->sites[header->kv.writes ? header->site : header->writer].kv_scales;
    memcpy(written, saved->seen.kv_written, sizeof saved->seen.kv_written);
    header->kv.query = saved->call.traits.kv.query;
    const json_t *before = json_object_get(saved->finding, "written");
    const char *role = json_string_value(json_object_get(saved->finding, "role"));
    bool is_missing = header->kv.writes || json_object_get(saved->finding, "reader");
    for (int head = 0; is_missing && before && role && head < QS_HEADS_COMPARED; head++)
        written[strcmp(role, qs_role_names[QS_V_SCALE]) == 0][head] =
            (float)json_number_value(before);
}

static void restore(const struct qs_saved *saved, struct qs_job_header *header)
{
    header->scratch = qs_need(calloc(1, sizeof *header->scratch));
    header->memory = qs_need(calloc(1, sizeof *header->memory));
    header->pass = header->memory->passes;
    header->mailbox = qs_need(calloc(1, sizeof *header->mailbox));
    header->mailbox->arming = QS_ARMED;
    header->opens_pass = header->may_open_pass = false;
    header->loading = 0;
    header->generation = saved->generation;
    struct qs_batch *batch = &header->pass->batch;
    batch->rows = saved->seen.batch_rows;
    header->memory->has_labels = header->memory->has_served = batch->rows != 0;
    for (uint32_t row = 0; row < batch->rows; row++) {
        header->pass->live[row] = saved->live[row];
        batch->live_rows = saved->live[row] ? row + 1 : batch->live_rows;
    }
    if (header->kv.checked)
        restore_kv_scales(saved, header);
}

/* The run's number picks the outputs that are recomputed, and the entries of a cache that are
 * sampled. */
static void restore_run(const struct qs_saved *saved, const struct qs_job *job)
{
    json_int_t number = json_integer_value(json_object_get(saved->finding, "run"));
    bool is_product = strcmp(qs_text_field(saved->finding, "kind"), "gemm-error") == 0;
    if (!(is_product || job->header.rows.is_sampled) || number < 1)
        return;
    qs_remember_weight(job);
    qs_site(job)->runs = number - 1;
    qs_site(job)->scan_whole = true;
}

/* Where a kernel asserts on its scales, one in padding counts too. So does a warm-up's NaN, which
 * is then `scale-invalid`. */
static void restore_assertion(const struct qs_saved *saved, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    if (qs_flag_of(saved->finding, "in_graph"))
        return;
    qs_plan_for_assertion(plan);
    header->checks_every_scale =
        header->op_asserts && qs_field_is(saved->finding, "kind", "scale-invalid");
}

/* Where it happened is the recorded finding's to say, and so is the advice, which rests on runs
 * that the dump does not hold. */
static json_t *finding_of(const struct qs_saved *saved, const struct qs_record *record)
{
    static const char *const places[] = {"site",       "run",      "in_graph", "rank",   "layer",
                                         "placed",     "position", "caller",   "region", "tactic",
                                         "last_clean", "time",     NULL};
    static char buffer[1 << 16];
    qs_finding_json(record, &QS_LINE(buffer));
    json_t *finding = json_loads(buffer, 0, NULL);
    if (!finding)
        qs_refuse("%s is damaged: a name in it is too long.", saved->path);
    for (const char *const *field = places; *field; field++) {
        json_object_del(finding, *field);
        json_object_set(finding, *field, json_object_get(saved->finding, *field));
    }
    const char *line = json_string_value(json_object_get(finding, "text"));
    line += strspn(line, " ");
    json_object_set_new(finding, "text", json_stringn(line, strcspn(line, "\n")));
    return finding;
}

void qs_rerun(const struct qs_saved *saved, struct qs_rerun *rerun)
{
    struct qs_plan *plan = &rerun->plan;
    qs_options.level = saved->seen.after_op ? saved->level : QS_LEVEL_FAST;
    rerun->findings = json_array();
    rerun->outcome = qs_plan_call(&saved->call, plan);
    if (rerun->outcome != QS_CHECKED)
        return;
    keep_to_windows(saved, &plan->job);
    restore(saved, &plan->job.header);
    restore_run(saved, &plan->job);
    restore_assertion(saved, plan);
    qs_run_job(qs_launch_in_front(plan, 1));
    rerun->outcome = qs_plan_after_op(&saved->call, plan);
    if (plan->closes)
        qs_run_job(qs_launch_behind(plan, 1));

    for (uint32_t i = 0; i < plan->job.header.memory->published; i++) {
        struct qs_record *record = &plan->job.header.mailbox->records[i];
        widen(saved, &record->element);
        widen(saved, &record->suspect);
        if (!record->follows && record->severity != QS_NOTE)
            json_array_append_new(rerun->findings, finding_of(saved, record));
    }
}

bool qs_was_counted(const struct qs_rerun *rerun, const char *name, uint64_t index)
{
    const struct qs_job *job = &rerun->plan.job;
    if (!job->header.memory || !job->header.row_count)
        return true;
    for (int i = 0; i < rerun->plan.operand_count; i++) {
        if (job->operands[i].label.name == name) {
            struct qs_row_classifier classifier = qs_classifier_for(job, i);
            return qs_classify_index(job, &classifier, index) == QS_COUNTED;
        }
    }
    return true;
}
