/* Decodes a pybind11 function's Python arguments. The caller holds the GIL. A slot's word is a
 * borrowed object, or null for an argument that was left out. */
#include "shim/hooks/pybind/arguments.h"

#include <string.h>

#include "shim/hooks/pybind/signature.h"
#include "shim/hooks/torch/python_tensor.h"

/* The parameters of a function with METH_VARARGS, and of one with METH_FASTCALL. */
enum { TUPLE = 1, DICTIONARY = 2 };
enum { ARRAY = 1, POSITIONAL_COUNT = 2, KEYWORD_NAMES = 3 };

static const struct qs_python *const py = &qs_python;

/* These references are never given up. */
static struct {
    PyObject *float_type, *none;
} known;

static bool find_known_objects(void)
{
    if (known.none)
        return true;
    PyObject *zero = py->Py_BuildValue("d", 0.0);
    if (zero) {
        known.float_type = py->PyObject_Type(zero);
        known.none = py->Py_BuildValue("");
    }
    py->Py_DecRef(zero);
    py->PyErr_Clear();
    return known.none != NULL;
}

/* A tensor's slot becomes its handle. */
static enum qs_outcome read_object(struct qs_torch_values *values, int index, PyObject *object)
{
    uint64_t *word = &values->slots[index].word;
    uintptr_t tensor = qs_tensor_impl_of(object);
    if (!tensor) {
        values->values[index].type = QS_VALUE_OTHER;
        return py->PyErr_Occurred() ? QS_BAD_SIGNATURE : QS_CHECKED;
    }
    *word = tensor;
    qs_torch_set_tensor(values, index, (qs_torch_tensor)word);
    return QS_CHECKED;
}

static enum qs_outcome read_items(struct qs_torch_values *values, int index, PyObject *object,
                                  bool is_tuple)
{
    ssize_t size = (is_tuple ? py->PyTuple_Size : py->PyList_Size)(object);
    struct qs_torch_slot *items = qs_torch_set_list(values, index, (size_t)size);
    for (ssize_t i = 0; items && i < size; i++)
        items[i].word = (uintptr_t)(is_tuple ? py->PyTuple_GetItem : py->PyList_GetItem)(object, i);
    return items ? QS_CHECKED : QS_OVER_LIMIT;
}

static enum qs_outcome read_slot(struct qs_torch_values *values, int index)
{
    PyObject *object = (PyObject *)values->slots[index].word;
    if (!object || object == known.none)
        return QS_CHECKED;
    PyObject *type = qs_python_type_of(object);
    unsigned long flags = py->PyType_GetFlags(type);
    if (flags & (QS_PY_TUPLE | QS_PY_LIST))
        return read_items(values, index, object, flags & QS_PY_TUPLE);
    if (flags & QS_PY_STR) {
        ssize_t size;
        const char *text = py->PyUnicode_AsUTF8AndSize(object, &size);
        return text ? qs_torch_set_string(values, index, text, (size_t)size) : QS_BAD_SIGNATURE;
    }
    if (!(flags & QS_PY_INT) && !py->PyType_IsSubtype(type, known.float_type))
        return read_object(values, index, object);
    values->values[index] = qs_number(py->PyFloat_AsDouble(object));
    return QS_CHECKED;
}

static enum qs_outcome read_slots(struct qs_torch_values *values, int count)
{
    enum qs_outcome outcome =
        find_known_objects() ? qs_torch_read(values, count, read_slot) : QS_BAD_SIGNATURE;
    py->PyErr_Clear();
    return outcome;
}

/* pybind11 itself refuses a call with a keyword that it does not know. */
static void place_keyword(const struct qs_pybind_signature *signature, PyObject *keyword,
                          PyObject *object, struct qs_torch_values *values)
{
    const char *name = py->PyUnicode_AsUTF8AndSize(keyword, NULL);
    for (int i = 0; name && i < signature->count; i++)
        if (strcmp(signature->names[i], name) == 0)
            values->slots[i].word = (uintptr_t)object;
}

static enum qs_outcome read_with_defaults(const struct qs_pybind_signature *signature,
                                          struct qs_torch_values *values)
{
    enum qs_outcome outcome = read_slots(values, signature->count);
    for (int i = 0; outcome == QS_CHECKED && i < signature->count; i++)
        if (!values->slots[i].word)
            values->values[i] = signature->defaults[i];
    values->arguments.names = signature->names;
    return outcome;
}

static enum qs_outcome read_tuple(struct qs_torch_call *call, struct qs_torch_values *values)
{
    const struct qs_pybind_signature *signature = call->target->details;
    if (!signature)
        return QS_BAD_SCHEMA;
    PyObject *tuple = (PyObject *)call->words[TUPLE],
             *keywords = (PyObject *)call->words[DICTIONARY];
    ssize_t count = py->PyTuple_Size(tuple);
    for (int i = 0; i < signature->count; i++)
        values->slots[i].word = i < count ? (uintptr_t)py->PyTuple_GetItem(tuple, i) : 0;
    PyObject *keyword, *object;
    for (ssize_t at = 0; keywords && py->PyDict_Next(keywords, &at, &keyword, &object);)
        place_keyword(signature, keyword, object, values);
    return read_with_defaults(signature, values);
}

static enum qs_outcome read_array(struct qs_torch_call *call, struct qs_torch_values *values)
{
    const struct qs_pybind_signature *signature = call->target->details;
    if (!signature)
        return QS_BAD_SCHEMA;
    PyObject *const *objects = (PyObject *const *)call->words[ARRAY];
    PyObject *keywords = (PyObject *)call->words[KEYWORD_NAMES];
    ssize_t count = (ssize_t)call->words[POSITIONAL_COUNT];
    for (int i = 0; i < signature->count; i++)
        values->slots[i].word = i < count ? (uintptr_t)objects[i] : 0;
    for (ssize_t i = 0; keywords && i < py->PyTuple_Size(keywords); i++)
        place_keyword(signature, py->PyTuple_GetItem(keywords, i), objects[count + i], values);
    return read_with_defaults(signature, values);
}

static enum qs_outcome read_results(struct qs_torch_call *call, struct qs_torch_values *values)
{
    values->slots[0].word = (uintptr_t)call->returned;
    return read_slots(values, 1);
}

const struct qs_torch_convention *qs_pybind_convention(int flags)
{
    static const struct qs_torch_convention tuple = {read_tuple, read_results,
                                                     .fails_with_null = true},
                                            array = {read_array, read_results,
                                                     .fails_with_null = true};
    if (flags == (QS_METH_VARARGS | QS_METH_KEYWORDS))
        return &tuple;
    return flags == (QS_METH_FASTCALL | QS_METH_KEYWORDS) ? &array : NULL;
}
