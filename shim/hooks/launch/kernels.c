/* Identifies a kernel from its handle, fits its rules to it, and caches the result. */
#include "shim/hooks/launch/kernels.h"

#include <errno.h>

#include "base/handle_map.h"
#include "shim/exec/driver.h"
#include "shim/hooks/launch/aten.h"
#include "shim/rules/writes.h"

static struct qs_handle_map kernels;
static _Atomic unsigned epoch;

struct identity {
    const char *name;
    bool is_function; /* else a CUkernel */
    const struct qs_image *image;
};

static bool identify(CUfunction function, struct identity *identity)
{
    *identity = (struct identity){0};
    CUresult as_function = qs_driver.cuFuncGetName(&identity->name, function);
    if (as_function != CUDA_SUCCESS)
        return QS_ASK(cuKernelGetName, &identity->name, (CUkernel)function) ||
               qs_driver_answered(as_function, "cuFuncGetName");
    identity->is_function = true;
    CUmodule module;
    if (QS_ASK(cuFuncGetModule, &module, function))
        identity->image = qs_image_of(module);
    return true;
}

/* The driver gives no count: the list ends at the first index that it rejects. */
static bool list_parameters(CUfunction function, bool is_function,
                            struct qs_kernel_parameters *parameters)
{
    for (; parameters->count < QS_MAX_ARGUMENTS; parameters->count++) {
        size_t index = parameters->count;
        struct qs_kernel_parameter *at = &parameters->parameter[index];
        CUresult result =
            is_function
                ? qs_driver.cuFuncGetParamInfo(function, index, &at->offset, &at->size)
                : qs_driver.cuKernelGetParamInfo((CUkernel)function, index, &at->offset, &at->size);
        if (!qs_driver_answered(result, "listing a kernel's parameters"))
            return result == CUDA_ERROR_INVALID_VALUE;
    }
    return false;
}

/* Sets `fitted` only if a rule fits. */
static enum qs_outcome fit_form(CUfunction function, const struct qs_kernel *kernel,
                                const struct qs_entry_point *entry_point,
                                const struct qs_kernel_form **fitted)
{
    struct qs_kernel_parameters *parameters = calloc(1, sizeof *parameters);
    struct qs_kernel_form *form = malloc(sizeof *form);
    enum qs_outcome outcome = QS_OVER_LIMIT;
    if (parameters && form && list_parameters(function, kernel->is_function, parameters)) {
        if (kernel->image)
            qs_triton_describe(kernel->image, kernel->name, parameters);
        form->template_count = qs_template_arguments(kernel->name, form->template_arguments);
        outcome = qs_kernel_fit(entry_point, parameters, form);
    }
    free(parameters);
    if (outcome == QS_CHECKED)
        *fitted = form;
    else
        free(form);
    return outcome;
}

static void fit_rules(CUfunction function, const struct qs_entry_point *entry_point,
                      struct qs_kernel *kernel)
{
    kernel->why_unchecked = fit_form(function, kernel, entry_point, &kernel->form);
    kernel->op = kernel->form ? kernel->form->entry_point.rules[0]->op : entry_point->op;
}

/* Inductor compiles hundreds of kernels, so Triton's cache is searched only for one whose name
 * suggests that it matters. */
static void count_if_low_precision(CUfunction function, struct qs_kernel *kernel)
{
    enum qs_op_work work = qs_work_by_name("", kernel->name);
    bool is_named = qs_name_shows_low_precision(kernel->name) ||
                    (work == QS_WORK_MAIN && qs_name_shows_integer_codes(kernel->name));
    kernel->takes_fp8 = !is_named && (work == QS_WORK_MAIN || work == QS_WORK_UNKNOWN) &&
                        qs_kernel_takes_fp8(function, kernel);
    if (is_named || kernel->takes_fp8)
        kernel->op = qs_op_with_no_rule("kernel", kernel->name);
}

static void describe_unruled(CUfunction function, struct qs_kernel *kernel)
{
    struct qs_kernel_parameters *parameters = calloc(1, sizeof *parameters);
    if (parameters && list_parameters(function, kernel->is_function, parameters)) {
        if (kernel->why_unchecked == QS_NO_RULE && kernel->image &&
            qs_is_inductor_name(kernel->name))
            kernel->inductor = qs_inductor_describe(kernel->image, kernel->name, parameters);
        kernel->is_aten_elementwise = qs_is_aten_elementwise(kernel->name);
        qs_find_pointer_places(parameters, kernel->inductor.reads & ~kernel->inductor.writes,
                               &kernel->pointers);
    }
    free(parameters);
}

/* A replaced entry is not freed, because another thread may be using it. */
static struct qs_kernel *add(CUfunction function, const struct identity *identity)
{
    size_t name_size = strlen(identity->name) + 1;
    struct qs_kernel *kernel = calloc(1, sizeof *kernel + name_size);
    if (!kernel)
        return NULL;
    memcpy(kernel->name, identity->name, name_size);
    kernel->image = identity->image;
    kernel->is_function = identity->is_function;
    kernel->why_unchecked = QS_NO_RULE;
    struct qs_entry_point entry_point =
        qs_register_entry_point(QS_KERNEL, "kernel", identity->name);
    if (entry_point.rule_count)
        fit_rules(function, &entry_point, kernel);
    else
        count_if_low_precision(function, kernel);
    struct qs_entry_point for_writes = qs_entry_point_for_writes(entry_point.writes_rule);
    if (for_writes.rule_count)
        fit_form(function, kernel, &for_writes, &kernel->writes_form);
    if (!kernel->form)
        describe_unruled(function, kernel);
    qs_handle_set(&kernels, function, kernel);
    return kernel;
}

static struct qs_kernel *revalidate(CUfunction function, struct qs_kernel *kernel)
{
    unsigned now = epoch;
    struct identity identity;
    if (!qs_driver_load() || !identify(function, &identity))
        return NULL;
    if (!kernel || kernel->image != identity.image || strcmp(kernel->name, identity.name) != 0)
        kernel = add(function, &identity);
    if (kernel)
        kernel->epoch = now;
    return kernel;
}

const struct qs_kernel *qs_kernel_of(CUfunction function)
{
    struct qs_kernel *kernel = qs_handle_get(&kernels, function);
    /* Destroying a context frees its functions' handles with no hook to see it, and another
     * kernel's parameters must not be read as this one's. A CUkernel outlives its contexts. */
    if (kernel && !kernel->is_function && !kernel->form && kernel->epoch == epoch)
        return kernel;
    int host_errno = errno;
    kernel = revalidate(function, kernel);
    errno = host_errno;
    return kernel;
}

bool qs_kernel_takes_fp8(CUfunction function, const struct qs_kernel *kernel)
{
    struct qs_kernel_parameters *parameters = kernel->image ? calloc(1, sizeof *parameters) : NULL;
    if (parameters && list_parameters(function, true, parameters))
        qs_triton_describe(kernel->image, kernel->name, parameters);
    bool takes = false;
    for (int i = 0; parameters && parameters->named && i < parameters->count; i++)
        takes |=
            parameters->parameter[i].dtype == QS_E4M3 || parameters->parameter[i].dtype == QS_E5M2;
    free(parameters);
    return takes;
}

void qs_kernels_recheck(void)
{
    epoch++;
}
