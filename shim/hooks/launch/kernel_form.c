/* Fits a signature to a kernel's parameters: by name for Triton, else by count and sizes. */
#include "shim/hooks/launch/kernel_form.h"

#include <strings.h>

#include "shim/rules/parser.h"

static bool is_whole(enum qs_declared_type type)
{
    return type == QS_DECLARED_INT || type == QS_DECLARED_BOOL;
}

static bool fits_size(enum qs_declared_type type, size_t size)
{
    if (is_whole(type))
        return size == 1 || size == 2 || size == 4 || size == 8;
    if (type == QS_DECLARED_FLOAT)
        return size == sizeof(float) || size == sizeof(double);
    if (type == QS_DECLARED_LIST)
        return size % sizeof(int64_t) == 0;
    return type == QS_DECLARED_ANY || (type == QS_DECLARED_TENSOR && size == sizeof(void *));
}

static int position_of(const struct qs_kernel_parameters *parameters, const char *name)
{
    for (int i = 0; i < parameters->count; i++)
        if (strcasecmp(parameters->parameter[i].name, name) == 0)
            return i;
    return -1;
}

/* The arguments that a rule may list though the kernel takes no such parameter. */
static bool find_implied(const char *name, const struct qs_kernel_parameters *parameters,
                         const struct qs_kernel_form *form, struct qs_argument_source *source)
{
    static const char *const implied[] = {"gridDimX",  "gridDimY",  "gridDimZ", "blockDimX",
                                          "blockDimY", "blockDimZ", "reshaped"};
    int index = qs_index_of(name, implied, QS_LENGTH(implied));
    if (index == QS_LENGTH(implied) - 1)
        *source =
            (struct qs_argument_source){QS_FIXED, .fixed = qs_number((double)parameters->reshaped)};
    else if (index >= 0)
        *source = (struct qs_argument_source){QS_FROM_DIMENSION, .index = index};
    else if (strcasecmp(name, "template") == 0)
        *source = (struct qs_argument_source){
            QS_FIXED,
            .fixed = {QS_VALUE_LIST, .list = {form->template_arguments, form->template_count}}};
    else
        return false;
    return true;
}

static enum qs_outcome fit(const struct qs_rule *rule, const struct qs_signature *signature,
                           const struct qs_kernel_parameters *parameters,
                           struct qs_kernel_form *form)
{
    if (!parameters->named && signature->by_name_only)
        return QS_BAD_SCHEMA;
    bool listed[QS_MAX_ARGUMENTS] = {false};
    int next = 0;
    for (int i = 0; i < signature->count; i++) {
        const struct qs_parameter *wanted = &signature->parameters[i];
        enum qs_declared_type type = wanted->declared;
        struct qs_argument_source *source = &form->sources[i];
        form->names[i] = rule->names[wanted->name];
        if (find_implied(form->names[i], parameters, form, source))
            continue;
        int position = parameters->named ? position_of(parameters, form->names[i]) : next++;
        if (position < 0) {
            bool is_none = wanted->accepts >> QS_VALUE_NONE & 1;
            if (!is_none && !is_whole(type))
                return QS_MISSING_ARGUMENT;
            *source = (struct qs_argument_source){
                QS_FIXED, .fixed = {is_none ? QS_VALUE_NONE : QS_VALUE_NUMBER, .number = 1}};
            continue;
        }
        if (position >= parameters->count)
            return QS_BAD_SIGNATURE;
        const struct qs_kernel_parameter *given = &parameters->parameter[position];
        bool same_type = type == QS_DECLARED_ANY || type == given->type ||
                         (is_whole(type) && is_whole(given->type));
        if (!fits_size(type, given->size) || (parameters->named && !same_type))
            return QS_BAD_SIGNATURE;
        listed[position] = true;
        *source = (struct qs_argument_source){
            QS_FROM_PARAMETER, position, given->offset,
            given->size,       type,     .dtype = parameters->named ? given->dtype : QS_NO_DTYPE};
    }
    /* Triton drops an integer that equals 1, and a renamed one must not be mistaken for that. */
    for (int i = 0; i < parameters->count; i++)
        if (!listed[i] && (!parameters->named || parameters->parameter[i].type == QS_DECLARED_INT))
            return QS_BAD_SIGNATURE;
    return QS_CHECKED;
}

static bool reads_the_call(const struct qs_rule *rule)
{
    return !rule->tensor_line_count && rule->signatures[0].by_name_only;
}

struct qs_entry_point qs_rules_that_read_the_call(const struct qs_entry_point *entry_point)
{
    struct qs_entry_point readers = {0};
    for (int r = 0; r < entry_point->rule_count; r++)
        if (reads_the_call(entry_point->rules[r]))
            readers.rules[readers.rule_count++] = entry_point->rules[r];
    return readers;
}

enum qs_outcome qs_kernel_fit(const struct qs_entry_point *entry_point,
                              const struct qs_kernel_parameters *parameters,
                              struct qs_kernel_form *form)
{
    enum qs_outcome outcome = QS_BAD_SIGNATURE;
    for (int r = 0; r < entry_point->rule_count; r++) {
        const struct qs_rule *rule = entry_point->rules[r];
        form->from_call = reads_the_call(rule);
        if (form->from_call) {
            form->entry_point = qs_rules_that_read_the_call(entry_point);
            return QS_CHECKED;
        }
        for (int s = 0; s < rule->signature_count; s++) {
            outcome = fit(rule, &rule->signatures[s], parameters, form);
            if (outcome != QS_CHECKED)
                continue;
            form->rule = *rule;
            form->rule.signature_count = 1;
            form->rule.signatures[0] = rule->signatures[s];
            form->entry_point = (struct qs_entry_point){1, .rules = {&form->rule}};
            return outcome;
        }
    }
    return outcome;
}
