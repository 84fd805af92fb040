/* A launch holds neither shapes nor constexprs. Triton's JITFunction.run has both in its local
 * `bound_args`, a few frames above the launcher. */
#include "shim/hooks/launch/triton/call.h"

#include "shim/rules/parser.h"

/* The launcher and its wrapper for tensor descriptors make it the third. */
enum { MAX_FRAMES = 6 };

static const struct qs_python *const py = &qs_python;

/* Each of these four takes over the reference to its object, and passes a failure on. */

static PyObject *attribute(PyObject *object, const char *name)
{
    PyObject *found = object ? py->PyObject_GetAttrString(object, name) : NULL;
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

/* Their count, or -1 if they are too many. */
static int integers(PyObject *tuple, int64_t *items)
{
    ssize_t count = tuple ? py->PyTuple_Size(tuple) : -1;
    count = count > QS_MAX_RANK ? -1 : count;
    for (ssize_t i = 0; i < count; i++)
        items[i] = py->PyLong_AsLong(py->PyTuple_GetItem(tuple, i));
    py->Py_DecRef(tuple);
    return (int)count;
}

/* Asking a frame for its locals makes it keep a copy of them, so only one named `run` is asked. */
static struct qs_triton_call call_in(PyObject *frame)
{
    struct qs_triton_call call = {0};
    PyObject *name = attribute(py->PyObject_GetAttrString(frame, "f_code"), "co_name");
    if (index_of_text(name, (const char *[]){"run"}, 1) < 0)
        return call;
    PyObject *locals = py->PyObject_GetAttrString(frame, "f_locals");
    PyObject *kernel = locals ? py->PyMapping_GetItemString(locals, "kernel") : NULL;
    call.function = address(attribute(kernel, "function"));
    call.arguments = call.function ? py->PyMapping_GetItemString(locals, "bound_args") : NULL;
    py->Py_DecRef(locals);
    return call;
}

bool qs_triton_call_open(struct qs_triton_call *call)
{
    if (py->PyErr_Occurred())
        return false;
    *call = (struct qs_triton_call){0};
    PyObject *frame = py->PyEval_GetFrame();
    py->Py_IncRef(frame);
    for (int left = MAX_FRAMES; left && !call->arguments && frame; left--) {
        *call = call_in(frame);
        py->PyErr_Clear();
        frame = attribute(frame, "f_back");
    }
    py->Py_DecRef(frame);
    py->PyErr_Clear();
    return call->arguments != NULL;
}

void qs_triton_call_close(struct qs_triton_call *call)
{
    py->Py_DecRef(call->arguments);
    py->PyErr_Clear();
}

static int dtype_of(PyObject *tensor)
{
    static const char *const names[] = {[QS_E4M3] = "torch.float8_e4m3fn",
                                        [QS_E5M2] = "torch.float8_e5m2",
                                        [QS_E8M0] = "torch.float8_e8m0fnu",
                                        [QS_FP16] = "torch.float16",
                                        [QS_BF16] = "torch.bfloat16",
                                        [QS_FP32] = "torch.float32",
                                        [QS_E2M1] = "torch.float4_e2m1fn_x2",
                                        [QS_INT4] = "",
                                        [QS_INT8] = "torch.int8",
                                        [QS_INT16] = "torch.int16",
                                        [QS_INT32] = "torch.int32",
                                        [QS_INT64] = "torch.int64",
                                        "torch.uint8",
                                        "torch.uint16",
                                        "torch.uint32",
                                        "torch.uint64"};
    PyObject *dtype = py->PyObject_GetAttrString(tensor, "dtype");
    int index = index_of_text(dtype ? py->PyObject_Str(dtype) : NULL, names, QS_LENGTH(names));
    py->Py_DecRef(dtype);
    return index > QS_INT64 ? index - (QS_DTYPE_NAME_COUNT - QS_INT8) : index;
}

static void read_tensor(PyObject *object, struct qs_geometry *geometry, struct qs_value *value)
{
    void *data = address(py->PyObject_CallMethod(object, "data_ptr", NULL));
    if (py->PyErr_Occurred())
        return;
    geometry->rank = integers(py->PyObject_GetAttrString(object, "shape"), geometry->shape);
    if (geometry->rank < 0 || py->PyErr_Occurred() ||
        integers(py->PyObject_CallMethod(object, "stride", NULL), geometry->stride) !=
            geometry->rank ||
        py->PyErr_Occurred())
        return;
    *value = qs_launch_pointer(data, dtype_of(object));
}

static bool is_none(PyObject *object)
{
    PyObject *none = py->Py_BuildValue("");
    py->Py_DecRef(none);
    return object == none;
}

/* A tensor is told apart first: it would convert to a float too, by waiting for the device. */
static struct qs_value read_value(PyObject *object, struct qs_geometry *geometry)
{
    struct qs_value value = {.type = QS_VALUE_OTHER};
    if (is_none(object)) {
        value.type = QS_VALUE_NONE;
    } else if (!py->PyObject_HasAttrString(object, "data_ptr")) {
        value.number = py->PyFloat_AsDouble(object);
        value.type = py->PyErr_Occurred() ? QS_VALUE_OTHER : QS_VALUE_NUMBER;
    } else if (geometry) {
        read_tensor(object, geometry, &value);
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

int qs_triton_call_read(const struct qs_triton_call *call, const struct qs_entry_point *entry_point,
                        struct qs_launch_values *values)
{
    int count = 0, tensors = 0;
    PyObject *key, *object;
    for (ssize_t at = 0;
         count < QS_MAX_ARGUMENTS && py->PyDict_Next(call->arguments, &at, &key, &object);) {
        values->names[count] = name_in_rules(entry_point, key);
        if (!values->names[count])
            continue;
        values->values[count] =
            read_value(object, tensors < QS_MAX_TENSOR_LINES ? &values->geometries[tensors] : NULL);
        tensors += values->values[count++].type == QS_VALUE_TENSOR;
    }
    return count;
}
