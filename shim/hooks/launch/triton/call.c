/* Reads the Python arguments of a Triton launch. The launch itself holds neither shapes nor
 * constexprs, but JITFunction.run has both in its local `bound_args`, a few frames up. */
#include "shim/hooks/launch/triton/call.h"

#include "shim/hooks/torch/python_tensor.h"
#include "shim/hooks/torch/tensors.h"
#include "shim/rules/parser.h"

/* `run` is usually the third frame, after the launcher and its wrapper for tensor descriptors. */
enum { MAX_FRAMES = 6 };

static const struct qs_python *const py = &qs_python;

static struct {
    struct qs_python_name f_locals, co_name, function, data, base, dtype;
} names = {{.text = "f_locals"}, {.text = "co_name"}, {.text = "function"},
           {.text = "data"},     {.text = "base"},    {.text = "dtype"}};

/* The next three functions steal the reference to their object, and accept null for a failure. */

static PyObject *attribute(PyObject *object, struct qs_python_name *name)
{
    PyObject *found = qs_python_attribute(object, name);
    py->Py_DecRef(object);
    return found;
}

static int index_of_text(PyObject *text, const char *const *choices, int count)
{
    const char *bytes = text ? py->PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    int index = bytes ? qs_index_of(bytes, choices, count) : -1;
    py->Py_DecRef(text);
    return index;
}

static void *address(PyObject *number)
{
    void *found = number ? py->PyLong_AsVoidPtr(number) : NULL;
    py->Py_DecRef(number);
    return found;
}

bool qs_frame_is_named(PyObject *frame, const char *name)
{
    PyObject *code = frame ? py->PyFrame_GetCode(frame) : NULL;
    bool is_named = index_of_text(attribute(code, &names.co_name), &name, 1) == 0;
    py->PyErr_Clear();
    return is_named;
}

PyObject *qs_locals_of(PyObject *frame)
{
    return qs_python_attribute(frame, &names.f_locals);
}

/* Asking a frame for its locals makes it keep a copy of them, so only one named `run` is asked. */
static PyObject *arguments_in(PyObject *frame, CUfunction *function)
{
    if (!qs_frame_is_named(frame, "run"))
        return NULL;
    PyObject *locals = qs_locals_of(frame);
    PyObject *kernel = locals ? py->PyMapping_GetItemString(locals, "kernel") : NULL;
    *function = address(attribute(kernel, &names.function));
    PyObject *arguments = *function ? py->PyMapping_GetItemString(locals, "bound_args") : NULL;
    py->Py_DecRef(locals);
    return arguments;
}

static PyObject *find_arguments(CUfunction *function)
{
    PyObject *arguments = NULL, *frame = py->PyEval_GetFrame();
    py->Py_IncRef(frame);
    for (int left = MAX_FRAMES; left && !arguments && frame; left--) {
        arguments = arguments_in(frame, function);
        py->PyErr_Clear();
        PyObject *caller = py->PyFrame_GetBack(frame);
        py->Py_DecRef(frame);
        frame = caller;
    }
    py->Py_DecRef(frame);
    py->PyErr_Clear();
    return arguments;
}

static int dtype_of(PyObject *wrapper)
{
    static const char *const texts[] = {
#define QS_TORCH_DTYPE(name, code, bytes, python_name, dtype) "torch." python_name,
#include "shim/hooks/torch/dtypes.def"
#undef QS_TORCH_DTYPE
    };
    static const int dtypes[] = {
#define QS_TORCH_DTYPE(name, code, bytes, python_name, dtype) dtype,
#include "shim/hooks/torch/dtypes.def"
    };
    PyObject *dtype = qs_python_attribute(wrapper, &names.dtype);
    int index = index_of_text(dtype ? py->PyObject_Str(dtype) : NULL, texts, QS_LENGTH(texts));
    py->Py_DecRef(dtype);
    return index < 0 ? QS_NO_DTYPE : dtypes[index];
}

struct qs_value qs_read_python_tensor(uintptr_t tensor_impl, struct qs_geometry *geometry)
{
    qs_torch_tensor handle = (qs_torch_tensor)&tensor_impl;
    struct qs_value read = {.type = QS_VALUE_OTHER};
    bool is_traced = false;
    if (tensor_impl && !qs_torch_missing_import())
        qs_torch_read_tensor(handle, &read, &is_traced);
    const struct qs_tensor *tensor = &read.tensor;
    if (read.type != QS_VALUE_TENSOR || tensor->place == QS_ELSEWHERE || tensor->rank > QS_MAX_RANK)
        return (struct qs_value){.type = QS_VALUE_OTHER};
    geometry->rank = tensor->rank;
    for (int axis = 0; axis < tensor->rank; axis++) {
        geometry->shape[axis] = tensor->shape[axis];
        geometry->stride[axis] = tensor->stride[axis];
    }
    return qs_launch_pointer(qs_torch_writable_data(handle), tensor->dtype);
}

/* The wrappers of triton_kernels and of triton.reinterpret keep their tensor as `data`. The second
 * also has it as `base`, and gives it another dtype. */
static struct qs_value read_wrapped_tensor(PyObject *wrapper, struct qs_geometry *geometry)
{
    PyObject *tensor = qs_python_attribute(wrapper, &names.data);
    struct qs_value value = qs_read_python_tensor(tensor ? qs_tensor_impl_of(tensor) : 0, geometry);
    py->Py_DecRef(tensor);
    PyObject *base =
        value.type == QS_VALUE_TENSOR ? qs_python_attribute(wrapper, &names.base) : NULL;
    if (base)
        qs_tensor_set_dtype(&value.tensor, dtype_of(wrapper));
    py->Py_DecRef(base);
    return value;
}

static bool is_none(PyObject *object)
{
    PyObject *none = py->Py_BuildValue("");
    py->Py_DecRef(none);
    return object == none;
}

/* Converting any library's tensor to a float would wait for the device. */
static bool may_be_number(PyObject *object)
{
    return py->PyType_GetFlags(qs_python_type_of(object)) & QS_PY_INT ||
           !py->PyObject_HasAttrString(object, "data_ptr");
}

static struct qs_value read_value(PyObject *object, struct qs_geometry *geometry)
{
    struct qs_value value = {.type = QS_VALUE_OTHER};
    uintptr_t tensor_impl = qs_tensor_impl_of(object);
    py->PyErr_Clear();
    if (is_none(object)) {
        value.type = QS_VALUE_NONE;
    } else if (!tensor_impl && may_be_number(object)) {
        value.number = py->PyFloat_AsDouble(object);
        value.type = py->PyErr_Occurred() ? QS_VALUE_OTHER : QS_VALUE_NUMBER;
    } else if (geometry) {
        value = tensor_impl ? qs_read_python_tensor(tensor_impl, geometry)
                            : read_wrapped_tensor(object, geometry);
    }
    py->PyErr_Clear();
    return value;
}

static const char *name_in_rules(const struct qs_entry_point *entry_point, PyObject *key)
{
    const char *name = py->PyUnicode_AsUTF8AndSize(key, NULL);
    for (int r = 0; name && r < entry_point->rule_count; r++) {
        const struct qs_rule *rule = entry_point->rules[r];
        int index = qs_index_of(name, rule->names, rule->name_count);
        if (index >= 0)
            return rule->names[index];
    }
    return NULL;
}

CUfunction qs_triton_call_read(struct qs_handle_map *watched, struct qs_launch_values *values)
{
    if (py->PyErr_Occurred())
        return NULL;
    CUfunction function = NULL;
    PyObject *arguments = find_arguments(&function);
    const struct qs_entry_point *entry_point = arguments ? qs_handle_get(watched, function) : NULL;
    int count = 0, tensors = 0;
    PyObject *key, *object;
    for (ssize_t at = 0; entry_point && count < QS_MAX_ARGUMENTS &&
                         py->PyDict_Next(arguments, &at, &key, &object);) {
        values->names[count] = name_in_rules(entry_point, key);
        if (!values->names[count])
            continue;
        values->values[count] =
            read_value(object, tensors < QS_MAX_TENSOR_LINES ? &values->geometries[tensors] : NULL);
        tensors += values->values[count++].type == QS_VALUE_TENSOR;
    }
    values->arguments.count = count;
    py->Py_DecRef(arguments);
    py->PyErr_Clear();
    return entry_point ? function : NULL;
}
