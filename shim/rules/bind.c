/* Matches a signature, picks the clause for each argument, and gathers the operands. What does not
 * fit leaves the whole call unchecked: nothing is guessed. */
#include "rules/bind.h"

#include "rules/views.h"

struct binding {
    const struct qs_rule *rule;
    const struct qs_arguments *arguments;
    int16_t position[QS_MAX_NAMES]; /* of each name, in the signature that matched */
};

static struct qs_value argument(const struct qs_arguments *arguments, int position)
{
    return arguments->decode(arguments->items, position);
}

static bool fits(const struct qs_signature *signature, const struct qs_arguments *arguments)
{
    if (signature->count != arguments->count)
        return false;
    for (int i = 0; i < signature->count; i++)
        if (!(signature->parameters[i].accepts >> argument(arguments, i).type & 1))
            return false;
    return true;
}

static bool match(const struct qs_entry_point *entry_point, struct binding *binding)
{
    for (int r = 0; r < entry_point->rule_count; r++) {
        const struct qs_rule *rule = entry_point->rules[r];
        for (int s = 0; s < rule->signature_count; s++) {
            const struct qs_signature *signature = &rule->signatures[s];
            if (!fits(signature, binding->arguments))
                continue;
            binding->rule = rule;
            for (int name = 0; name < rule->name_count; name++)
                binding->position[name] = QS_NO_ARGUMENT;
            for (int i = 0; i < signature->count; i++)
                binding->position[signature->parameters[i].name] = (int16_t)i;
            return true;
        }
    }
    return false;
}

/* None, if this version has no such argument or the list no such item. */
static struct qs_value value_of(const struct binding *binding, struct qs_reference reference)
{
    struct qs_value none = {.type = QS_VALUE_NONE};
    if (reference.name == QS_NO_ARGUMENT || binding->position[reference.name] == QS_NO_ARGUMENT)
        return none;
    struct qs_value value = argument(binding->arguments, binding->position[reference.name]);
    if (reference.item == QS_WHOLE_ARGUMENT)
        return value;
    if (value.type != QS_VALUE_LIST || reference.item >= value.list.count)
        return none;
    return binding->arguments->decode(value.list.items, reference.item);
}

static long dtype_of(const struct qs_tensor *tensor)
{
    if (tensor->dtype == QS_DTYPE_FORMAT)
        return tensor->format;
    return tensor->dtype == QS_DTYPE_INTEGER ? QS_INT8 + __builtin_ctz(tensor->element_bytes) : -1;
}

static bool has_property(const struct qs_value *value, enum qs_property property, long expected)
{
    switch (property) {
    case QS_VALUE_OF:
        return value->type == QS_VALUE_NUMBER && value->number == (double)expected;
    case QS_DTYPE_OF:
        return value->type == QS_VALUE_TENSOR && dtype_of(&value->tensor) == expected;
    case QS_RANK_OF:
        return value->type == QS_VALUE_TENSOR && value->tensor.rank == expected;
    default:
        return (value->type == QS_VALUE_LIST ? value->list.count : 0) == expected;
    }
}

static bool holds(const struct binding *binding, const struct qs_clause *clause)
{
    for (int i = 0; i < clause->condition_count; i++) {
        const struct qs_condition *condition = &clause->conditions[i];
        struct qs_value value = value_of(binding, condition->subject);
        if (has_property(&value, condition->property, condition->value) == condition->negated)
            return false;
    }
    return true;
}

static const struct qs_clause *clause_for(const struct binding *binding, struct qs_reference target)
{
    for (int i = 0; i < binding->rule->clause_count; i++) {
        const struct qs_clause *clause = &binding->rule->clauses[i];
        if (clause->target.name == target.name && clause->target.item == target.item &&
            holds(binding, clause))
            return clause;
    }
    return NULL;
}

/* The view of the data that a scale belongs to, as the data's own clause gives it. */
static enum qs_outcome data_view(const struct binding *binding, struct qs_reference of,
                                 struct qs_view *view)
{
    const struct qs_clause *clause = clause_for(binding, of);
    struct qs_value value = value_of(binding, of);
    if (!clause || clause->of.name != QS_NO_ARGUMENT || value.type != QS_VALUE_TENSOR)
        return QS_BAD_SIGNATURE;
    return qs_view_of(&value.tensor, clause, NULL, view);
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

static enum qs_outcome add_operand(const struct binding *binding, const struct qs_clause *clause,
                                   const struct qs_tensor *tensor, struct qs_call *call)
{
    if (call->count == QS_MAX_OPERANDS)
        return QS_OVER_LIMIT;
    struct qs_call_operand *operand = &call->operands[call->count];
    *operand = (struct qs_call_operand){.name = clause->label,
                                        .role = clause->role,
                                        .written = clause->role == QS_OUTPUT ||
                                                   clause->role == QS_OUTPUT_SCALE};

    struct qs_view data;
    bool has_data = clause->of.name != QS_NO_ARGUMENT;
    enum qs_outcome outcome = place(tensor, call);
    if (outcome == QS_CHECKED && has_data)
        outcome = data_view(binding, clause->of, &data);
    if (outcome == QS_CHECKED)
        outcome = qs_view_of(tensor, clause, has_data ? &data : NULL, &operand->view);
    call->count++;
    return outcome;
}

static bool is_empty(const struct qs_value *value)
{
    if (value->type != QS_VALUE_TENSOR)
        return value->type == QS_VALUE_NONE;
    for (int axis = 0; axis < value->tensor.rank; axis++)
        if (value->tensor.shape[axis] <= 0)
            return true;
    return false;
}

static enum qs_outcome apply(const struct binding *binding, const struct qs_clause *clause,
                             struct qs_call *call)
{
    struct qs_value value = value_of(binding, clause->target);
    if (is_empty(&value))
        return QS_CHECKED;
    const struct qs_clause *chosen = clause_for(binding, clause->target);
    /* An argument that the rule scans in other modes must not pass silently in this one. */
    if (!chosen)
        return clause->action == QS_SCAN ? QS_BAD_MODE : QS_CHECKED;
    if (chosen != clause || clause->action != QS_SCAN)
        return QS_CHECKED;
    if (value.type != QS_VALUE_TENSOR)
        return QS_BAD_SIGNATURE;
    return add_operand(binding, clause, &value.tensor, call);
}

static bool takes_tensor(const struct qs_arguments *arguments)
{
    for (int i = 0; i < arguments->count; i++)
        if (argument(arguments, i).type == QS_VALUE_TENSOR)
            return true;
    return false;
}

enum qs_outcome qs_bind(const struct qs_entry_point *entry_point,
                        const struct qs_arguments *arguments, struct qs_call *call)
{
    call->count = 0;
    call->on_gpu = false;
    if (entry_point->rule_count == 0) {
        call->op = takes_tensor(arguments) ? entry_point->unruled : NULL;
        return QS_NO_RULE;
    }
    struct binding binding;
    binding.arguments = arguments;
    call->op = entry_point->rules[0]->op;
    if (!match(entry_point, &binding))
        return QS_BAD_SIGNATURE;

    bool skipped = clause_for(&binding, (struct qs_reference){QS_NO_ARGUMENT, QS_WHOLE_ARGUMENT});
    call->op = skipped ? NULL : binding.rule->op;
    enum qs_outcome outcome = skipped ? QS_NOTHING_TO_SCAN : QS_CHECKED;
    for (int i = 0; i < binding.rule->clause_count && outcome == QS_CHECKED; i++)
        outcome = apply(&binding, &binding.rule->clauses[i], call);
    return outcome;
}
