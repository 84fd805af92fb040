/* Wraps a pybind11 module's functions as the module is made. A trampoline takes the place of the C
 * function inside each, so the Python object and every alias of it stay the same. */
#include "shim/hooks/pybind/modules.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/libraries.h"
#include "base/symbols.h"
#include "shim/hooks/pybind/arguments.h"
#include "shim/hooks/pybind/signature.h"
#include "shim/hooks/torch/addresses.h"
#include "shim/hooks/torch/classic/layout.h"
#include "shim/hooks/torch/tensors.h"
#include "shim/hooks/torch/trampolines.h"
#include "shim/init.h"
#include "shim/python/api.h"
#include "shim/report/gaps.h"

/* The beginnings of PyCFunctionObject and PyModuleDef, in a CPython that has a GIL. */
struct function_object {
    void *header[2];
    struct qs_python_method *method;
};

struct module_definition {
    void *header[5];
    const char *name, *documentation;
    ssize_t size;
    void *methods;
    struct module_slot {
        int kind; /* 0 ends the list */
        void *value;
    } * slots;
};

enum { EXEC_SLOT = 2 };

static const struct qs_python *const py = &qs_python;

static void refuse(const char *module, const char *function)
{
    char name[QS_MAX_OP_NAME];
    snprintf(name, sizeof name, "%.60s::%.60s", module, function);
    qs_gap_add(qs_op_named(name, QS_OP_OTHER), QS_BAD_ABI);
}

/* Null unless it is on the heap, where pybind11 puts it: a static one may be read-only. */
static struct qs_python_method *method_of(PyObject *object, const void *function)
{
    struct qs_python_method *method = ((struct function_object *)object)->method;
    bool fits =
        qs_is_mapped(method) && !qs_segment_of(method).file && (void *)method->function == function;
    return fits ? method : NULL;
}

static void wrap_function(const char *module, const char *name, PyObject *object)
{
    void *function = py->PyCFunction_GetFunction(object);
    struct qs_python_method *method = function ? method_of(object, function) : NULL;
    const struct qs_torch_convention *convention =
        method ? qs_pybind_convention(method->flags) : NULL;
    if (!convention || qs_torch_missing_import()) {
        if (function)
            refuse(module, name);
        return;
    }
    struct qs_pybind_signature *signature = qs_pybind_parse_signature(method->documentation);
    struct qs_torch_target target = {.enter = qs_torch_check_call,
                                     .real = function,
                                     .convention = convention,
                                     .details = signature,
                                     .entry_point =
                                         qs_register_entry_point(QS_PYTHON_FUNCTION, module, name)};
    /* A `writes` line must not get a function counted that would otherwise go unseen. */
    if (!target.entry_point.rule_count)
        target.entry_point.op = NULL;
    void *trampoline = (void *)qs_torch_trampoline(QS_TORCH_CLASSIC, target);
    if (trampoline == function)
        free(signature);
    method->function = trampoline;
}

static void wrap_functions(PyObject *module, const char *module_name)
{
    int host_errno = errno;
    PyObject *members = py->PyModule_GetDict(module), *key, *object;
    for (ssize_t at = 0; members && py->PyDict_Next(members, &at, &key, &object);) {
        const char *name = py->PyUnicode_AsUTF8AndSize(key, NULL);
        if (name && qs_has_rule(QS_PYTHON_FUNCTION, module_name, name))
            wrap_function(module_name, name, object);
    }
    py->PyErr_Clear();
    errno = host_errno;
}

/* The last Py_mod_exec slot. Null is its 0, for success. */
static void *execute(uintptr_t module, uintptr_t b, uintptr_t c, uintptr_t d,
                     const struct qs_torch_target *target)
{
    (void)b, (void)c, (void)d;
    wrap_functions((PyObject *)module, target->details);
    return NULL;
}

/* The slots last as long as the definition, which is static. */
static bool add_exec_slot(struct module_definition *definition, const char *module)
{
    if (!qs_is_mapped(definition->name) || !strstr(definition->name, strrchr(module, '.') + 1))
        return false;
    size_t count = 0;
    while (definition->slots && definition->slots[count].kind)
        count++;
    void *function = (void *)qs_torch_trampoline(
        QS_TORCH_CLASSIC, (struct qs_torch_target){.enter = execute, .details = module});
    struct module_slot *slots = function ? calloc(count + 2, sizeof *slots) : NULL;
    if (!slots)
        return false;
    for (size_t i = 0; i < count; i++)
        slots[i] = definition->slots[i];
    slots[count] = (struct module_slot){EXEC_SLOT, function};
    definition->slots = slots;
    return true;
}

/* A PyInit function returns its module, or else a definition whose slots will fill the module in.
 */
static void *initialise(uintptr_t a, uintptr_t b, uintptr_t c, uintptr_t d,
                        const struct qs_torch_target *target)
{
    PyObject *made = target->real(a, b, c, d);
    if (!made || py->PyErr_Occurred())
        return made;
    int host_errno = errno;
    if (qs_python_type_of(made) != qs_real_dlsym()(RTLD_DEFAULT, "PyModuleDef_Type"))
        wrap_functions(made, target->details);
    else if (!add_exec_slot((struct module_definition *)made, target->details))
        refuse(target->details, "*");
    errno = host_errno;
    return made;
}

/* Python has not yet said what the module is called, so rules know it by its folder and file. */
static bool name_module(void *handle, const char *own_name, char name[QS_MAX_MODULE_NAME])
{
    struct link_map *file;
    if (dlinfo(handle, RTLD_DI_LINKMAP, (void *)&file) != 0)
        return false;
    const char *end = strrchr(file->l_name, '/');
    const char *slash = end ? memrchr(file->l_name, '/', end - file->l_name) : NULL;
    const char *folder = slash ? slash + 1 : file->l_name;
    return snprintf(name, QS_MAX_MODULE_NAME, "%.*s.%s", end ? (int)(end - folder) : 0, folder,
                    own_name) < QS_MAX_MODULE_NAME;
}

/* Null if the module is left alone, as all are in a process with no PyTorch. */
static void *wrap_init(void *handle, const char *name)
{
    if (!qs_has_library("/libtorch_cpu") || !qs_process_enabled())
        return NULL;
    qs_dispatcher_expect_evidence();
    char module[QS_MAX_MODULE_NAME];
    if (!name_module(handle, name + strlen(QS_MODULE_INIT_PREFIX), module) ||
        !qs_has_rule(QS_PYTHON_FUNCTION, module, NULL) || !qs_python_is_running())
        return NULL;
    struct qs_torch_target target = {.enter = initialise, .real = qs_real_dlsym()(handle, name)};
    target.details = target.real ? strdup(module) : NULL;
    return target.details ? (void *)qs_torch_trampoline(QS_TORCH_CLASSIC, target) : NULL;
}

/* The host's lookup comes last, so that dlerror reports on it and not on the shim's lookups. */
void *qs_look_up_module_init(void *handle, const char *name)
{
    int host_errno = errno;
    void *wrapper = wrap_init(handle, name);
    errno = host_errno;
    void *found = qs_real_dlsym()(handle, name);
    return wrapper ? wrapper : found;
}
