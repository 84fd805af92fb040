/* Reads a tensor's `_cdata`. A storage has that attribute too, so the type is tested first. */
#include "shim/hooks/torch/python_tensor.h"

#include <stddef.h>

static const struct qs_python *const py = &qs_python;

/* Null until PyTorch is imported. The reference is never given up. */
static PyObject *tensor_type(void)
{
    static PyObject *type;
    if (type)
        return type;
    PyObject *modules = py->PySys_GetObject("modules");
    PyObject *torch = modules ? py->PyDict_GetItemString(modules, "torch") : NULL;
    return type = torch ? py->PyObject_GetAttrString(torch, "Tensor") : NULL;
}

uintptr_t qs_tensor_impl_of(PyObject *object)
{
    static struct qs_python_name cdata = {.text = "_cdata"};
    PyObject *type = qs_python_type_of(object), *wanted = tensor_type();
    PyObject *number =
        wanted && py->PyType_IsSubtype(type, wanted) ? qs_python_attribute(object, &cdata) : NULL;
    uintptr_t address = number ? (uintptr_t)py->PyLong_AsVoidPtr(number) : 0;
    py->Py_DecRef(number);
    return address;
}
