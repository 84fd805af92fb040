/* Picks the clause for each argument, and gathers the call's operands. Anything that does not fit
 * the rule leaves the whole call unchecked. */
#include "shim/rules/bind.h"

#include "base/handle_map.h"
#include "core/options.h"
#include "shim/rules/binding.h"
#include "shim/rules/views.h"
#include "shim/rules/writes.h"

static bool is_written(const struct qs_clause *clause)
{
    return clause->role == QS_OUTPUT || clause->role == QS_OUTPUT_SCALE;
}

/* An argument that is updated in place has one clause for what is read and one for what is
 * written. */
static const struct qs_clause *choose_alternative(const struct qs_binding *binding,
                                                  const struct qs_clause *clause)
{
    QS_FOR_CLAUSES_ON (x, binding->rule, clause->target)
        if ((x->action == QS_IGNORE || is_written(x) == is_written(clause)) &&
            qs_binding_holds(binding, x))
            return x;
    return NULL;
}

static const struct qs_clause *first_that_holds(const struct qs_binding *binding,
                                                enum qs_action action)
{
    QS_FOR_CLAUSES (x, binding->rule, action)
        if (qs_binding_holds(binding, x))
            return x;
    return NULL;
}

/* The view of the data that a scale belongs to, as the data's own clause gives it. */
static enum qs_outcome data_view(const struct qs_binding *binding, struct qs_reference of,
                                 struct qs_view *view)
{
    struct qs_value value = qs_binding_value(binding, of);
    QS_FOR_CLAUSES_ON (x, binding->rule, of)
        if (value.type == QS_VALUE_TENSOR && x->of.name == QS_NO_ARGUMENT &&
            qs_binding_holds(binding, x))
            return qs_view_as_passed(&value.tensor, x, NULL, view);
    return QS_BAD_SIGNATURE;
}

static enum qs_outcome place(const struct qs_tensor *tensor, struct qs_call *call)
{
    bool on_gpu = tensor->place == QS_ON_GPU;
    if (call->count == 0) {
        call->on_gpu = on_gpu;
        call->device = tensor->device;
    }
    bool together = on_gpu == call->on_gpu && (!on_gpu || tensor->device == call->device);
    return together && tensor->place != QS_ELSEWHERE ? QS_CHECKED : QS_BAD_DEVICE;
}

static bool is_attention_scale(enum qs_role role)
{
    return role == QS_Q_SCALE || role == QS_K_SCALE || role == QS_V_SCALE;
}

/* Splits a matrix of data into one for each item of a list, such as the experts' counts. */
static enum qs_outcome split_rows(struct qs_value list, struct qs_view *data)
{
    if (list.type != QS_VALUE_TENSOR || list.tensor.rank != 1 || data->rank != 2 ||
        data->shape[0] % list.tensor.shape[0])
        return QS_BAD_LAYOUT;
    int64_t matrices = list.tensor.shape[0], rows = data->shape[0] / matrices;
    *data = (struct qs_view){data->data,
                             data->format,
                             QS_STRIDED,
                             3,
                             {matrices, rows, data->shape[1]},
                             {rows * data->stride[0], data->stride[0], data->stride[1]}};
    return QS_CHECKED;
}

static enum qs_outcome add_operand(const struct qs_binding *binding, const struct qs_clause *clause,
                                   const struct qs_tensor *tensor, struct qs_call *call)
{
    if (call->count == QS_MAX_OPERANDS)
        return QS_OVER_LIMIT;
    long token_axis = clause->is_cache && clause->token_axis < 0 ? 1 : clause->token_axis;
    struct qs_call_operand *operand = &call->operands[call->count];
    *operand =
        (struct qs_call_operand){.name = clause->label,
                                 .role = clause->role,
                                 .use.power_of_two_from = clause->power_of_two_from + 1,
                                 .written = is_written(clause),
                                 .is_static = clause->is_static || is_attention_scale(clause->role),
                                 .is_cache = clause->is_cache,
                                 .is_guessed = clause->or_own_format && tensor->dtype >= QS_INT8,
                                 .is_asserted = clause->is_asserted,
                                 .has_token_axis = token_axis >= 0,
                                 .token_axis = (uint8_t)token_axis};

    struct qs_view data;
    bool has_data = clause->of.name != QS_NO_ARGUMENT;
    enum qs_outcome outcome = place(tensor, call);
    if (outcome == QS_CHECKED && has_data)
        outcome = data_view(binding, clause->of, &data);
    if (outcome == QS_CHECKED && has_data && clause->matrices.name != QS_NO_ARGUMENT)
        outcome = split_rows(qs_binding_value(binding, clause->matrices), &data);
    if (outcome == QS_CHECKED && clause->groups.name != QS_NO_ARGUMENT)
        outcome = qs_bind_list(binding, clause->groups, call, &operand->groups);
    if (outcome == QS_CHECKED)
        outcome = qs_fitted_view_of(tensor, clause, has_data ? &data : NULL, operand);
    if (outcome == QS_CHECKED && clause->dtype_of.name != QS_NO_ARGUMENT)
        qs_hold_to_dtype_of(qs_binding_value(binding, clause->dtype_of), operand);
    if (outcome == QS_CHECKED && !operand->shape_mismatch.cause && token_axis >= operand->view.rank)
        outcome = QS_BAD_LAYOUT;
    if (clause->is_unscanned && operand->shape_mismatch.cause)
        outcome = QS_BAD_LAYOUT;
    operand->is_unscanned = clause->is_unscanned || operand->view.format == QS_I8;
    call->count += outcome == QS_CHECKED;
    return outcome;
}

static enum qs_outcome apply(const struct qs_binding *binding, const struct qs_clause *clause,
                             struct qs_call *call)
{
    struct qs_value value = qs_binding_value(binding, clause->target);
    if (value.type == QS_VALUE_NONE)
        return QS_CHECKED;
    const struct qs_clause *chosen = choose_alternative(binding, clause);
    /* An argument that the rule scans in other modes must not pass silently in this one. */
    if (!chosen)
        return QS_BAD_MODE;
    if (chosen != clause || (value.type == QS_VALUE_NUMBER && is_attention_scale(clause->role)))
        return QS_CHECKED;
    if (value.type != QS_VALUE_TENSOR)
        return clause->is_unscanned ? QS_CHECKED : QS_BAD_SIGNATURE;
    /* An unscanned operand that does not fit costs only the multiplication. */
    enum qs_outcome outcome = add_operand(binding, clause, &value.tensor, call);
    return clause->is_unscanned ? QS_CHECKED : outcome;
}

static void find_data_of_scales(const struct qs_rule *rule, struct qs_call *call)
{
    QS_FOR_CLAUSES (x, rule, QS_SCAN)
        for (int i = 0; x->of.name != QS_NO_ARGUMENT && i < call->count; i++) {
            if (call->operands[i].name != x->label)
                continue;
            int data = qs_operand_of(rule, call, x->of, false);
            if (data == QS_NO_OPERAND && x->role == QS_OUTPUT_SCALE)
                data = qs_operand_of(rule, call, x->of, true);
            call->operands[i].use.of = (uint8_t)(data + 1);
        }
}

static void add_multiplication(const struct qs_binding *binding, struct qs_call *call)
{
    const struct qs_clause *product = first_that_holds(binding, QS_MULTIPLY);
    if (!product)
        return;
    const struct qs_clause *rows = first_that_holds(binding, QS_GROUP_ROWS);
    if (!rows)
        rows = first_that_holds(binding, QS_CLASSIFY_ROWS);
    qs_bind_multiplies(binding, product, rows, call);
}

static enum qs_outcome add_operands(const struct qs_binding *binding, struct qs_call *call)
{
    enum qs_outcome outcome = QS_CHECKED;
    QS_FOR_CLAUSES (clause, binding->rule, QS_SCAN) {
        bool is_result = clause->target.name == QS_RESULTS;
        call->expects_results |= is_result;
        if (is_result == (binding->results != NULL))
            outcome = apply(binding, clause, call);
        if (outcome != QS_CHECKED)
            break;
    }
    if (qs_options.level >= QS_LEVEL_DEEP || qs_options.record)
        qs_bind_mlp(binding, call);
    qs_bind_quantizes(binding, call);
    add_multiplication(binding, call);
    return outcome;
}

static enum qs_outcome skip_columns(struct qs_indices *list, long count)
{
    if (count >= list->width)
        return QS_BAD_LAYOUT;
    list->data = (const char *)list->data + count * list->bytes;
    list->width -= count;
    return QS_CHECKED;
}

enum qs_outcome qs_bind_list(const struct qs_binding *binding, struct qs_reference reference,
                             struct qs_call *call, struct qs_indices *list)
{
    struct qs_value value = qs_binding_value(binding, reference);
    if (value.type != QS_VALUE_TENSOR)
        return value.type == QS_VALUE_NONE ? QS_CHECKED : QS_BAD_SIGNATURE;
    enum qs_outcome outcome = place(&value.tensor, call);
    return outcome == QS_CHECKED ? qs_indices_of(&value.tensor, list) : outcome;
}

enum qs_outcome qs_bind_rows(const struct qs_binding *binding, const struct qs_clause *clause,
                             struct qs_call *call, struct qs_rows *rows)
{
    rows->source = clause->source;
    rows->has_padding_slot = clause->padding_slot >= 0;
    rows->padding_slot = (int32_t)clause->padding_slot;
    rows->is_sampled = clause->is_sampled;
    rows->has_null_slot = binding->rule->engine;
    for (int i = 0; i < QS_MAX_ROW_LISTS; i++) {
        enum qs_outcome outcome = qs_bind_list(binding, clause->lists[i], call, &rows->lists[i]);
        if (outcome != QS_CHECKED)
            return outcome;
    }
    return clause->size_column ? skip_columns(&rows->lists[1], clause->size_column) : QS_CHECKED;
}

static enum qs_outcome add_rows(const struct qs_binding *binding, struct qs_call *call)
{
    const struct qs_clause *clause = first_that_holds(binding, QS_CLASSIFY_ROWS);
    return clause && call->count ? qs_bind_rows(binding, clause, call, &call->traits.rows)
                                 : QS_CHECKED;
}

static void add_tactic(const struct qs_binding *binding, struct qs_call_traits *traits)
{
    const struct qs_clause *clause = first_that_holds(binding, QS_NAME_TACTIC);
    if (!clause)
        return;
    struct qs_value value = qs_binding_value(binding, clause->target);
    traits->has_tactic =
        value.type == QS_VALUE_NUMBER && value.number >= INT32_MIN && value.number <= INT32_MAX;
    traits->tactic = traits->has_tactic ? (int32_t)value.number : 0;
}

static void add_attention(const struct qs_binding *binding, struct qs_call *call)
{
    call->traits.attention.has_lines = binding->rule->first_with_action[QS_ATTEND] != NULL;
    const struct qs_clause *clause = first_that_holds(binding, QS_ATTEND);
    if (clause && call->count)
        qs_bind_attends(binding, clause, call);
}

/* SGLang's KV writers get an FP8 cache as bytes, and rules assume E4M3, but attention gets the same
 * cache with its real dtype. So a call that knows the format corrects the later ones that guess. */
static void settle_cache_formats(struct qs_call *call)
{
    static struct qs_handle_map e5m2_caches; /* by address; any value but null marks one */
    bool is_e5m2 = false;
    for (const struct qs_call_operand *x = call->operands; x < call->operands + call->count; x++) {
        if (!x->is_cache || qs_is_scale(x->role))
            continue;
        if (x->is_guessed)
            is_e5m2 |= qs_handle_get(&e5m2_caches, x->view.data) != NULL;
        else
            qs_handle_set(&e5m2_caches, x->view.data,
                          x->view.format == QS_E5M2 ? &e5m2_caches : NULL);
    }
    /* A writer that quantizes has its format compiled in, so its rule is not a guess. */
    for (int i = 0; is_e5m2 && !call->traits.quantization_count && i < call->count; i++) {
        struct qs_call_operand *operand = &call->operands[i];
        if (operand->is_guessed && operand->view.format == QS_E4M3 && !qs_is_scale(operand->role))
            operand->view.format = QS_E5M2;
    }
}

static void note_tensor(const struct qs_tensor *tensor, struct qs_call *call)
{
    call->has_low_precision |= qs_has_format(tensor) && qs_formats[tensor->dtype].bits <= 8;
    /* Codes often travel as bytes. So do workspaces, but those are flat. */
    call->has_byte_matrix |=
        tensor->dtype >= QS_INT8 && tensor->element_bytes == 1 && tensor->rank > 1;
    if (tensor->place == QS_ON_GPU) {
        call->on_gpu = true;
        call->device = tensor->device;
    }
}

/* For a call that is only counted: records the precision and device of its tensors, and returns
 * whether it has any. */
static bool note_tensors(const struct qs_arguments *arguments, struct qs_call *call)
{
    enum { MAX_ITEMS = 16 };
    bool takes_tensor = false;
    call->on_gpu = false;
    call->is_placed = true;
    for (int i = 0; i < arguments->count; i++) {
        struct qs_value value = arguments->decode(arguments->items, i);
        bool is_list = value.type == QS_VALUE_LIST;
        for (int64_t item = 0; item < (is_list ? value.list.count : 1) && item < MAX_ITEMS;
             item++) {
            struct qs_value part = is_list ? arguments->decode(value.list.items, item) : value;
            takes_tensor |= part.type == QS_VALUE_TENSOR;
            if (part.type == QS_VALUE_TENSOR)
                note_tensor(&part.tensor, call);
        }
    }
    return takes_tensor;
}

static enum qs_outcome bind_to_rule(const struct qs_entry_point *entry_point,
                                    const struct qs_arguments *arguments, struct qs_call *call)
{
    call->count = 0;
    call->expects_results = false;
    struct qs_binding binding;
    binding.arguments = arguments;
    binding.results = NULL;
    call->op = entry_point->rules[0]->op;
    enum qs_outcome outcome = qs_binding_match(entry_point, &binding);
    if (outcome != QS_CHECKED)
        return outcome;
    if (first_that_holds(&binding, QS_SKIP_CALL)) {
        call->op = NULL;
        call->is_skipped_warm_up = binding.rule->warms_up;
        return QS_NOTHING_TO_SCAN;
    }

    call->op = binding.rule->op;
    call->traits = (struct qs_call_traits){.warms_up = binding.rule->warms_up,
                                           .receives = binding.rule->receives,
                                           .prepares = binding.rule->prepares};
    add_tactic(&binding, &call->traits);
    outcome = add_operands(&binding, call);
    find_data_of_scales(binding.rule, call);
    qs_bind_applies(&binding, call);
    if (outcome != QS_CHECKED)
        return outcome;
    settle_cache_formats(call);
    if (qs_options.level >= QS_LEVEL_DEEP)
        add_attention(&binding, call);
    return add_rows(&binding, call);
}

enum qs_outcome qs_bind(const struct qs_entry_point *entry_point,
                        const struct qs_arguments *arguments, struct qs_call *call)
{
    if (entry_point->rule_count == 0) {
        call->op = entry_point->op && note_tensors(arguments, call) ? entry_point->op : NULL;
        return QS_NO_RULE;
    }
    enum qs_outcome outcome = bind_to_rule(entry_point, arguments, call);
    if (outcome != QS_CHECKED)
        note_tensors(arguments, call);
    else if (qs_writes_of_op)
        qs_bind_writes(arguments, call, qs_writes_of_op);
    return outcome;
}

void qs_bind_results(const struct qs_entry_point *entry_point, const struct qs_arguments *arguments,
                     const struct qs_arguments *results, struct qs_call *call)
{
    struct qs_binding binding;
    binding.arguments = arguments;
    binding.results = results;
    call->results_outcome = qs_binding_match(entry_point, &binding);
    if (call->results_outcome == QS_CHECKED)
        call->results_outcome = add_operands(&binding, call);
}
