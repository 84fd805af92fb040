/* Matches signatures, by name or by position, and evaluates conditions. */
#include "shim/rules/binding.h"

#include <fnmatch.h>
#include <stdio.h>
#include <strings.h>

#include "core/arming.h"
#include "shim/python/engine.h"
#include "shim/rules/parser.h"

/* Most names differ in their first two letters. `name` is not empty. */
static int position_by_name(const struct qs_arguments *arguments, const char *name)
{
    for (int i = 0; i < arguments->count; i++) {
        const char *given = arguments->names[i];
        if (qs_may_be_same_letter(given[0], name[0]) && given[0] &&
            qs_may_be_same_letter(given[1], name[1]) && strcasecmp(given, name) == 0)
            return i;
    }
    return QS_NO_ARGUMENT;
}

static enum qs_outcome fit(const struct qs_rule *rule, const struct qs_signature *signature,
                           struct qs_binding *binding)
{
    const struct qs_arguments *arguments = binding->arguments;
    if (!arguments->names && (signature->by_name_only || signature->count != arguments->count))
        return QS_BAD_SIGNATURE;
    for (int name = 0; name < rule->name_count; name++)
        binding->position[name] = QS_NO_ARGUMENT;

    for (int i = 0; i < signature->count; i++) {
        const struct qs_parameter *parameter = &signature->parameters[i];
        const char *name = rule->names[parameter->name];
        if (arguments->names && strcmp(name, "_") == 0)
            continue;
        int position = arguments->names ? position_by_name(arguments, name) : i;
        enum qs_value_type type =
            position < 0 ? QS_VALUE_NONE : arguments->decode(arguments->items, position).type;
        if (!(parameter->accepts >> type & 1))
            return position < 0 ? QS_MISSING_ARGUMENT : QS_BAD_SIGNATURE;
        binding->position[parameter->name] = (int16_t)position;
    }
    return QS_CHECKED;
}

enum qs_outcome qs_binding_match(const struct qs_entry_point *entry_point,
                                 struct qs_binding *binding)
{
    bool all_lack_an_argument = true;
    binding->module = entry_point->module;
    for (int r = 0; r < entry_point->rule_count; r++) {
        binding->rule = entry_point->rules[r];
        binding->function = binding->rule->matches[entry_point->matches[r]].function;
        for (int s = 0; s < binding->rule->signature_count; s++) {
            enum qs_outcome outcome = fit(binding->rule, &binding->rule->signatures[s], binding);
            if (outcome == QS_CHECKED)
                return outcome;
            all_lack_an_argument &= outcome == QS_MISSING_ARGUMENT;
        }
    }
    return all_lack_an_argument ? QS_MISSING_ARGUMENT : QS_BAD_SIGNATURE;
}

static struct qs_value look_up(const struct qs_binding *binding, struct qs_reference reference)
{
    struct qs_value none = {.type = QS_VALUE_NONE};
    const struct qs_arguments *arguments = binding->arguments, *results = binding->results;
    if (reference.name == QS_RESULTS && results && reference.item < results->count)
        return results->decode(results->items, reference.item);
    const char *name = reference.name == QS_MODULE ? binding->module : binding->function;
    if ((reference.name == QS_MODULE || reference.name == QS_FUNCTION_NAME) && name)
        return (struct qs_value){QS_VALUE_STRING, .string = {name, strlen(name)}};
    if (reference.name < 0 || binding->position[reference.name] == QS_NO_ARGUMENT)
        return none;
    struct qs_value value = arguments->decode(arguments->items, binding->position[reference.name]);
    if (reference.item == QS_WHOLE_ARGUMENT)
        return value;
    if (value.type != QS_VALUE_LIST || reference.item >= value.list.count)
        return none;
    return arguments->decode(value.list.items, reference.item);
}

struct qs_value qs_binding_value(const struct qs_binding *binding, struct qs_reference reference)
{
    struct qs_value value = look_up(binding, reference);
    for (int axis = 0; value.type == QS_VALUE_TENSOR && axis < value.tensor.rank; axis++)
        if (value.tensor.shape[axis] <= 0)
            value.type = QS_VALUE_NONE;
    return value;
}

double qs_binding_quantity(const struct qs_binding *binding, struct qs_quantity quantity)
{
    if (quantity.argument.name == QS_NO_ARGUMENT)
        return quantity.number;
    struct qs_value value = qs_binding_value(binding, quantity.argument);
    return value.type == QS_VALUE_NUMBER ? value.number : -1;
}

/* A KV write asks some twenty times on every call, and fnmatch takes half a microsecond. Rules are
 * never freed, so a pattern's address stands for it. */
static bool fits_pattern(const struct qs_value *value, const char *pattern)
{
    static _Thread_local struct answer {
        const char *pattern;
        char text[22];
        uint8_t size;
        bool fits;
    } answers[31];
    const char *data = value->string.data;
    size_t size = value->string.size;
    struct answer *last = &answers[(uintptr_t)pattern % QS_LENGTH(answers)];
    if (last->pattern == pattern && last->size == size && memcmp(last->text, data, size) == 0)
        return last->fits;
    char text[QS_MAX_MODULE_NAME];
    snprintf(text, sizeof text, "%.*s", (int)size, data);
    bool fits = fnmatch(pattern, text, FNM_CASEFOLD) == 0;
    if (size <= sizeof last->text) {
        *last = (struct answer){pattern, .size = (uint8_t)size, .fits = fits};
        memcpy(last->text, data, size);
    }
    return fits;
}

static bool fits_number(double number, const struct qs_condition *condition)
{
    return condition->at_most ? number <= (double)condition->value
                              : number == (double)condition->value;
}

static const void *address_of(struct qs_value value)
{
    return value.type == QS_VALUE_TENSOR ? value.tensor.data : NULL;
}

/* An axis of one element has whatever stride its library likes. */
static bool fits_last_stride(const struct qs_tensor *tensor, const struct qs_condition *condition)
{
    int last = tensor->rank - 1;
    return last >= 0 && tensor->shape[last] > 1 &&
           fits_number(tensor->stride ? (double)tensor->stride[last] : 1, condition);
}

/* An engine's weights are frozen, and compiled code passes bare views of them, so nothing marks
 * them as parameters. */
static bool is_persistent(const struct qs_tensor *tensor)
{
    if (tensor->is_parameter)
        return true;
    qs_look_for_engine();
    return qs_has_engine();
}

static int64_t tensor_property(const struct qs_tensor *tensor, enum qs_property property)
{
    int last = tensor->rank - 1;
    int64_t rows = last > 0 && tensor->shape ? tensor->shape[last - 1] : 1;
    switch (property) {
    case QS_ROWS_OF:
        return rows;
    case QS_COLUMNS_OF:
        return last >= 0 && tensor->shape ? tensor->shape[last] : 1;
    case QS_IS_ON_GPU:
        return tensor->place == QS_ON_GPU;
    case QS_IS_TRANSPOSED:
        return rows > 1 && tensor->stride && tensor->stride[last - 1] == 1 &&
               tensor->stride[last] >= rows;
    default:
        return is_persistent(tensor);
    }
}

static bool has_property(const struct qs_binding *binding, const struct qs_condition *condition)
{
    struct qs_value value = look_up(binding, condition->subject);
    switch (condition->property) {
    case QS_VALUE_OF:
        return value.type == QS_VALUE_NUMBER && fits_number(value.number, condition);
    case QS_DTYPE_OF:
        if (value.type == QS_VALUE_NUMBER && value.is_integer)
            return condition->value == QS_INT64;
        return value.type == QS_VALUE_TENSOR && value.tensor.dtype == condition->value;
    case QS_RANK_OF:
        return value.type == QS_VALUE_TENSOR && fits_number(value.tensor.rank, condition);
    case QS_COUNT_OF:
        return fits_number(value.type == QS_VALUE_LIST ? (double)value.list.count : 0, condition);
    case QS_LENGTH_OF:
        return value.type == QS_VALUE_TENSOR && value.tensor.rank &&
               fits_number((double)value.tensor.shape[0], condition);
    case QS_ADDRESS_OF:
        return address_of(value) == address_of(look_up(binding, condition->other));
    case QS_STRIDE_OF:
        return value.type == QS_VALUE_TENSOR && fits_last_stride(&value.tensor, condition);
    case QS_TEXT_OF:
        return value.type == QS_VALUE_STRING && fits_pattern(&value, condition->pattern);
    case QS_IS_NONE:
        return qs_binding_value(binding, condition->subject).type == QS_VALUE_NONE;
    default:
        return value.type == QS_VALUE_TENSOR &&
               fits_number((double)tensor_property(&value.tensor, condition->property), condition);
    }
}

bool qs_binding_holds(const struct qs_binding *binding, const struct qs_clause *clause)
{
    for (int i = 0; i < clause->condition_count; i++)
        if (has_property(binding, &clause->conditions[i]) == clause->conditions[i].negated)
            return false;
    return true;
}

bool qs_is_with_operands(const struct qs_tensor *tensor, const struct qs_call *call)
{
    return tensor->place == (call->on_gpu ? QS_ON_GPU : QS_ON_HOST) &&
           (!call->on_gpu || tensor->device == call->device);
}

/* Labels are compared as pointers: an operand's name is the label of the clause that made it. */
int qs_operand_of(const struct qs_rule *rule, const struct qs_call *call,
                  struct qs_reference target, bool written)
{
    QS_FOR_CLAUSES_ON (x, rule, target)
        for (int i = 0; i < call->count; i++)
            if (call->operands[i].name == x->label && call->operands[i].written == written)
                return i;
    return QS_NO_OPERAND;
}
