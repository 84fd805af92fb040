/* Checks a kernel launch if a rule names the kernel, or counts it if it leaves a gap. The rule
 * says how the launch's pointers become tensors. */
#include <errno.h>
#include <strings.h>

#include "shim/exec/driver.h"
#include "shim/hooks/launch/aten.h"
#include "shim/hooks/launch/kernels.h"
#include "shim/hooks/launch/triton/launcher.h"
#include "shim/intercept.h"
#include "shim/rules/bind.h"
#include "shim/rules/binding.h"
#include "shim/stack.h"

/* A list parameter is a struct of 64-bit integers, passed by value. Its address is tagged in the
 * low bit, so that `decode` can tell it from an array of qs_value. */
enum { LIST_TAG = 1 };

static int64_t whole_number(const void *bytes, size_t size)
{
    int64_t value = 0;
    memcpy(&value, bytes, size);
    int64_t sign = size < sizeof value ? INT64_C(1) << (8 * size - 1) : 0;
    return (value ^ sign) - sign;
}

static double real_number(const void *bytes, size_t size)
{
    union {
        float narrow;
        double wide;
    } value;
    memcpy(&value, bytes, size);
    return size == sizeof(float) ? value.narrow : value.wide;
}

static struct qs_value decode(const void *items, int64_t index)
{
    if ((uintptr_t)items & LIST_TAG)
        return qs_number((double)whole_number((const char *)items - LIST_TAG + 8 * index, 8));
    return ((const struct qs_value *)items)[index];
}

static const void *address(const void *bytes)
{
    const void *data;
    memcpy(&data, bytes, sizeof data);
    return data;
}

static struct qs_value parameter(const void *bytes, const struct qs_argument_source *source)
{
    switch (source->type) {
    case QS_DECLARED_TENSOR:
        return qs_launch_pointer(address(bytes), source->dtype);
    case QS_DECLARED_INT:
    case QS_DECLARED_BOOL:
        return qs_number((double)whole_number(bytes, source->size));
    case QS_DECLARED_FLOAT:
        return qs_number(real_number(bytes, source->size));
    case QS_DECLARED_LIST:
        if ((uintptr_t)bytes & LIST_TAG)
            break;
        return (struct qs_value){
            QS_VALUE_LIST, .list = {(const char *)bytes + LIST_TAG, (int64_t)source->size / 8}};
    default:
        break;
    }
    return (struct qs_value){.type = QS_VALUE_OTHER};
}

static bool read_value(const struct qs_launch *launch, const struct qs_argument_source *source,
                       struct qs_value *value)
{
    const CUlaunchConfig *with = launch->config;
    const unsigned dimensions[] = {with->gridDimX,  with->gridDimY,  with->gridDimZ,
                                   with->blockDimX, with->blockDimY, with->blockDimZ};
    if (source->from != QS_FROM_PARAMETER) {
        *value = source->from == QS_FIXED ? source->fixed : qs_number(dimensions[source->index]);
        return true;
    }
    const void *bytes = qs_launch_parameter(launch, source->index, source->offset, source->size);
    if (bytes)
        *value = parameter(bytes, source);
    return bytes != NULL;
}

/* An engine may reserve addresses for a large cache and map them in parts. Only the entries that a
 * call names are read, so a cache whose shape is PyTorch's need not fit one allocation. */
static bool is_cache(const struct qs_entry_point *entry_point, const char *name)
{
    for (int r = 0; r < entry_point->rule_count; r++) {
        const struct qs_rule *rule = entry_point->rules[r];
        QS_FOR_CLAUSES (x, rule, QS_SCAN)
            if (x->is_cache && strcasecmp(rule->names[x->target.name], name) == 0)
                return true;
    }
    return false;
}

static enum qs_outcome place(const struct qs_geometry *geometry, bool may_be_unmapped,
                             struct qs_tensor *tensor)
{
    tensor->rank = geometry->rank;
    tensor->shape = geometry->shape;
    tensor->stride = geometry->stride;
    if (geometry->span == 0)
        return QS_CHECKED;
    CUdeviceptr address = (CUdeviceptr)tensor->data, base;
    size_t size;
    if (address % tensor->element_bytes)
        return QS_BAD_LAYOUT;
    if (!may_be_unmapped &&
        (!QS_ASK(cuMemGetAddressRange_v2, &base, &size, address) ||
         (uint64_t)geometry->span > (base + size - address) / tensor->element_bytes))
        return QS_PAST_ALLOCATION;
    tensor->place = QS_ON_GPU;
    tensor->device = QS_CURRENT_DEVICE;
    return QS_CHECKED;
}

static enum qs_outcome make_tensors(const struct qs_binding *binding,
                                    struct qs_launch_values *values)
{
    const struct qs_rule *rule = binding->rule;
    for (int i = 0; i < rule->tensor_line_count; i++) {
        const struct qs_tensor_line *line = &rule->tensor_lines[i];
        int position = binding->position[line->clause.target.name];
        if (position < 0)
            continue;
        struct qs_value *value = &values->values[position];
        if (value->type != QS_VALUE_TENSOR || value->tensor.shape ||
            !qs_binding_holds(binding, &line->clause))
            continue;
        if (value->tensor.dtype == QS_NO_DTYPE)
            qs_tensor_set_dtype(&value->tensor, line->dtype);
        struct qs_geometry *geometry = &values->geometries[i];
        enum qs_outcome outcome = qs_geometry_of(binding, line, geometry)
                                      ? place(geometry, false, &value->tensor)
                                      : QS_BAD_LAYOUT;
        if (outcome != QS_CHECKED)
            return outcome;
    }
    return QS_CHECKED;
}

static enum qs_outcome values_of_call(const struct qs_kernel_form *form, CUfunction function,
                                      struct qs_launch_values *values)
{
    int count = qs_triton_launcher_take(function, values);
    values->arguments = (struct qs_arguments){values->values, count, decode, values->names};
    enum qs_outcome outcome = count < 0 ? QS_BAD_SCHEMA : QS_CHECKED;
    struct qs_geometry *geometry = values->geometries;
    for (int i = 0; i < count && outcome == QS_CHECKED; i++) {
        if (values->values[i].type != QS_VALUE_TENSOR)
            continue;
        outcome = qs_geometry_measure(geometry)
                      ? place(geometry, is_cache(&form->entry_point, values->names[i]),
                              &values->values[i].tensor)
                      : QS_BAD_LAYOUT;
        geometry++;
    }
    return outcome;
}

/* Every resulting tensor but a cache lies within the allocation that holds its pointer. */
static enum qs_outcome read_values(const struct qs_kernel_form *form,
                                   const struct qs_launch *launch, struct qs_launch_values *values)
{
    if (form->from_call)
        return values_of_call(form, launch->function, values);
    int count = form->rule.signatures[0].count;
    for (int i = 0; i < count; i++)
        if (!read_value(launch, &form->sources[i], &values->values[i]))
            return QS_BAD_SIGNATURE;
    values->arguments = (struct qs_arguments){values->values, count, decode, form->names};
    struct qs_binding binding = {.arguments = &values->arguments};
    enum qs_outcome outcome = qs_binding_match(&form->entry_point, &binding);
    return outcome == QS_CHECKED ? make_tensors(&binding, values) : outcome;
}

struct hooked_launch {
    const struct qs_launch *launch;
    const struct qs_kernel *kernel;
    bool is_counted;
    CUresult result;
};

static enum qs_outcome describe(void *context, struct qs_call *call)
{
    const struct hooked_launch *hooked = context;
    const struct qs_kernel *kernel = hooked->kernel;
    const struct qs_launch *launch = hooked->launch;
    struct qs_launch_values values;
    call->op = hooked->is_counted ? kernel->op : NULL;
    call->stream = qs_launch_stream(launch);
    enum qs_outcome outcome =
        kernel->form ? read_values(kernel->form, launch, &values) : kernel->why_unchecked;
    if (outcome == QS_CHECKED)
        outcome = qs_bind(&kernel->form->entry_point, &values.arguments, call);
    if (outcome != QS_CHECKED) {
        call->on_gpu = call->is_placed = true;
        call->has_low_precision |= kernel->takes_fp8;
    }
    return outcome;
}

static bool may_know_writes(const struct qs_kernel *kernel)
{
    return kernel->writes_form || kernel->inductor.writes || kernel->is_aten_elementwise;
}

static bool describe_writes(void *context, struct qs_unchecked_writes *writes)
{
    const struct hooked_launch *hooked = context;
    const struct qs_kernel *kernel = hooked->kernel;
    const struct qs_kernel_form *form = kernel->writes_form;
    struct qs_launch_values values;
    writes->stream = qs_launch_stream(hooked->launch);
    if (form)
        return read_values(form, hooked->launch, &values) == QS_CHECKED &&
               qs_bind_writes_line(form->entry_point.rules[0], &values.arguments, writes);
    if (kernel->is_aten_elementwise)
        return qs_aten_add_writes(hooked->launch, writes->ranges);
    return kernel->inductor.writes &&
           qs_inductor_add_writes(&kernel->inductor, hooked->launch, writes->ranges);
}

static bool forward(void *context)
{
    struct hooked_launch *hooked = context;
    hooked->result = hooked->launch->forward(hooked->launch);
    return hooked->result == CUDA_SUCCESS;
}

/* Most kernels are neither checked nor counted, and only their pointers are noted. */
static void identify_and_launch(void *context)
{
    struct hooked_launch *hooked = context;
    const struct qs_kernel *kernel = hooked->kernel = qs_kernel_of(hooked->launch->function);
    if (!kernel)
        qs_report_if_stopped();
    if (kernel && kernel->inductor.writes_fp8 &&
        qs_inductor_launch(&kernel->inductor, hooked->launch, forward, hooked))
        return;
    if (kernel && !kernel->form) {
        int host_errno = errno;
        qs_note_pointers(kernel->name, &kernel->pointers, hooked->launch);
        errno = host_errno;
    }
    hooked->is_counted = kernel && kernel->op && (kernel->form || !qs_launch_is_prepared());
    if (hooked->is_counted || (kernel && may_know_writes(kernel) && qs_some_stream_captures()))
        qs_intercept(&(struct qs_hook){hooked, describe, .forward = forward,
                                       .describe_writes = describe_writes,
                                       .allocates_nothing = true});
    else
        forward(hooked);
}

CUresult qs_launch(const struct qs_launch *launch)
{
    if (!launch->config || !launch->function || !qs_should_check())
        return launch->forward(launch);
    struct hooked_launch hooked = {.launch = launch};
    /* Identifying a new kernel may search Triton's cache, which needs the larger stack too. */
    qs_with_stack(identify_and_launch, &hooked);
    return hooked.result;
}
