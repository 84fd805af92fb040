/* Takes a kernel's directions from the names of its pointers, and presents one that only quantizes
 * to the rules in inductor.rules. */
#include "shim/hooks/launch/inductor/inductor.h"

#include <errno.h>
#include <fnmatch.h>

#include "core/plan/quantizer.h"
#include "shim/hooks/launch/inductor/frame.h"
#include "shim/hooks/launch/inductor/quantizer.h"
#include "shim/intercept.h"
#include "shim/rules/bind.h"
#include "shim/rules/parser.h"
#include "shim/rules/writes.h"

struct qs_inductor_form {
    struct qs_inductor_quantizer quantizer;
    struct qs_entry_point entry_point;
    struct qs_kernel_parameter result;
};

static const struct direction {
    const char *prefix;
    bool reads, writes;
} directions[] = {
    {"in_ptr", true, false}, {"out_ptr", false, true}, {"in_out_ptr", true, true},
    {"ws_ptr", true, true},  {"sem_ptr", true, true},
};

bool qs_is_inductor_name(const char *name)
{
    return strncmp(name, "triton_", strlen("triton_")) == 0;
}

static const struct direction *direction_of(const char *name)
{
    for (int i = 0; i < QS_LENGTH(directions); i++)
        if (strncmp(name, directions[i].prefix, strlen(directions[i].prefix)) == 0)
            return &directions[i];
    return NULL;
}

/* Only the static launcher loads a cubin by its path and keeps the GIL. The kernels that Inductor
 * times to decide on fusions are all named `triton_`. */
static struct qs_inductor_form *form_of(const struct qs_image *image, const char *name,
                                        const struct qs_kernel_parameters *parameters)
{
    struct qs_inductor_quantizer quantizer;
    if (image->digest || fnmatch("triton_???_*", name, 0) != 0 ||
        !qs_inductor_prove_quantizer(image->path, parameters, &quantizer))
        return NULL;
    const char *sort =
        quantizer.writes_scales ? "inductor_per_token_quant" : "inductor_per_tensor_quant";
    struct qs_inductor_form *form = malloc(sizeof *form);
    if (form)
        *form =
            (struct qs_inductor_form){quantizer, qs_register_entry_point(QS_KERNEL, "kernel", sort),
                                      parameters->parameter[quantizer.result]};
    return form;
}

static const struct qs_kernel_parameter *keep_written(const struct qs_kernel_parameters *parameters,
                                                      uint64_t writes)
{
    struct qs_kernel_parameter *kept = calloc(__builtin_popcountll(writes), sizeof *kept);
    for (int count = 0; kept && writes; writes &= writes - 1)
        kept[count++] = parameters->parameter[__builtin_ctzll(writes)];
    return kept;
}

struct qs_inductor_kernel qs_inductor_describe(const struct qs_image *image, const char *name,
                                               struct qs_kernel_parameters *parameters)
{
    struct qs_inductor_kernel kernel = {0};
    qs_triton_describe(image, name, parameters);
    for (int i = 0; parameters->named && i < parameters->count; i++) {
        const struct qs_kernel_parameter *parameter = &parameters->parameter[i];
        if (parameter->type != QS_DECLARED_TENSOR)
            continue;
        const struct direction *direction = direction_of(parameter->name);
        if (!direction || i >= 64)
            return (struct qs_inductor_kernel){0};
        kernel.reads |= (uint64_t)direction->reads << i;
        kernel.writes |= (uint64_t)direction->writes << i;
        if (parameter->dtype == QS_E4M3 || parameter->dtype == QS_E5M2)
            kernel.writes_fp8 |= (uint64_t)direction->writes << i;
    }
    if (kernel.writes)
        kernel.written = keep_written(parameters, kernel.writes);
    if (kernel.writes_fp8)
        kernel.form = form_of(image, name, parameters);
    return kernel;
}

static const void *pointer_at(const struct qs_launch *launch, int index)
{
    const void *pointer;
    memcpy(&pointer, launch->parameters[index], sizeof pointer);
    return pointer;
}

/* The values that this launch quantizes, or 0 if its grid leaves some out. */
static int64_t values_covered(const struct qs_inductor_quantizer *quantizer,
                              const struct qs_launch *launch)
{
    int64_t covered = launch->config->gridDimX * quantizer->block;
    int64_t rows = quantizer->rows ? quantizer->rows : covered;
    if (quantizer->rows_parameter >= 0) {
        rows = 0;
        memcpy(&rows, launch->parameters[quantizer->rows_parameter], quantizer->rows_bytes);
    }
    return rows > 0 && rows <= covered && rows <= INT32_MAX ? rows * quantizer->columns : 0;
}

/* The kernel knows only a count of values, so the rows come from the result's tensor, which it must
 * fill. The source has the same layout, whatever its own tensor says. */
static bool find_shape(const struct qs_inductor_form *form, const struct qs_launch *launch,
                       struct qs_geometry *shape)
{
    const struct qs_inductor_quantizer *quantizer = &form->quantizer;
    PyObject *arguments = qs_inductor_served_arguments();
    if (!arguments)
        return false;
    struct qs_tensor result;
    bool is_found = qs_inductor_tensor(arguments, form->result.name, shape, &result);
    qs_python.Py_DecRef(arguments);
    if (!is_found || result.data != pointer_at(launch, quantizer->result) || !shape->rank)
        return false;
    int64_t values = 1;
    for (int axis = shape->rank - 1; axis >= 0; values *= shape->shape[axis--])
        if (shape->shape[axis] > 1 && shape->stride[axis] != values)
            return false;
    return values && values == values_covered(quantizer, launch) &&
           (!quantizer->writes_scales || shape->shape[shape->rank - 1] == quantizer->columns);
}

struct quantizer_launch {
    const struct qs_inductor_form *form;
    const struct qs_launch *launch;
    bool (*forward)(void *context);
    void *context;
    struct qs_geometry shape;
};

static struct qs_value dense_tensor(const void *data, int dtype, const struct qs_geometry *shape)
{
    struct qs_value value = qs_launch_pointer(data, dtype);
    value.tensor.place = QS_ON_GPU;
    value.tensor.device = QS_CURRENT_DEVICE;
    value.tensor.rank = shape->rank;
    value.tensor.shape = shape->shape;
    return value;
}

static struct qs_value decode(const void *items, int64_t index)
{
    return ((const struct qs_value *)items)[index];
}

static enum qs_outcome describe(void *context, struct qs_call *call)
{
    static const char *const names[] = {"input", "scale", "result", "epsilon"};
    const struct quantizer_launch *hooked = context;
    const struct qs_inductor_quantizer *quantizer = &hooked->form->quantizer;
    const struct qs_launch *launch = hooked->launch;
    struct qs_geometry scales =
        quantizer->writes_scales ? hooked->shape : (struct qs_geometry){.rank = 1};
    scales.shape[scales.rank - 1] = 1;
    const struct qs_value values[] = {
        dense_tensor(pointer_at(launch, quantizer->source), quantizer->source_dtype,
                     &hooked->shape),
        dense_tensor(pointer_at(launch, quantizer->scale), QS_FP32, &scales),
        dense_tensor(pointer_at(launch, quantizer->result), quantizer->result_dtype,
                     &hooked->shape),
        qs_number(quantizer->epsilon)};
    call->stream = qs_launch_stream(launch);
    return qs_bind(&hooked->form->entry_point,
                   &(struct qs_arguments){values, QS_LENGTH(values), decode, names}, call);
}

static bool forward_launch(void *context)
{
    const struct quantizer_launch *hooked = context;
    return hooked->forward(hooked->context);
}

static bool check_quantizer(struct quantizer_launch *hooked)
{
    int host_errno = errno;
    bool is_whole = find_shape(hooked->form, hooked->launch, &hooked->shape);
    errno = host_errno;
    if (is_whole)
        qs_intercept(&(struct qs_hook){hooked, describe, .forward = forward_launch,
                                       .allocates_nothing = true});
    return is_whole;
}

/* A kernel writes nothing outside the tensors that its launcher has for those parameters. */
static bool find_writes(const struct qs_inductor_kernel *kernel, const struct qs_launch *launch,
                        PyObject *arguments, struct qs_ranges *writes)
{
    const struct qs_kernel_parameter *parameter = kernel->written;
    for (uint64_t left = kernel->writes; parameter && left; left &= left - 1) {
        struct qs_geometry geometry;
        struct qs_tensor tensor;
        if (!qs_inductor_tensor(arguments, (parameter++)->name, &geometry, &tensor) ||
            tensor.data != pointer_at(launch, __builtin_ctzll(left)))
            return false;
        tensor.place = QS_ON_GPU;
        tensor.rank = geometry.rank;
        tensor.shape = geometry.shape;
        tensor.stride = geometry.stride;
        qs_add_tensor_range(writes, &tensor);
    }
    return parameter;
}

bool qs_inductor_add_writes(const struct qs_inductor_kernel *kernel, const struct qs_launch *launch,
                            struct qs_ranges *writes)
{
    PyObject *arguments = launch->parameters ? qs_inductor_served_arguments() : NULL;
    if (!arguments)
        return false;
    bool is_known = find_writes(kernel, launch, arguments, writes);
    qs_python.Py_DecRef(arguments);
    return is_known;
}

bool qs_inductor_launch(const struct qs_inductor_kernel *kernel, const struct qs_launch *launch,
                        bool (*forward)(void *context), void *context)
{
    if (!launch->parameters)
        return false;
    /* Inductor gives a checked quantizer's buffer to the next fused one of the same size. */
    for (uint64_t left = kernel->writes_fp8; left; left &= left - 1)
        qs_forget_quantizer_of(pointer_at(launch, __builtin_ctzll(left)));
    return kernel->form &&
           check_quantizer(&(struct quantizer_launch){kernel->form, launch, forward, context, {0}});
}
