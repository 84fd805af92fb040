/* The C API of the host's CPython, resolved at run time so that no Python headers are needed. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

typedef struct qs_python_object PyObject;

/* PyMethodDef */
struct qs_python_method {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *argument);
    int flags;
    const char *documentation;
};

enum { QS_METH_VARARGS = 1, QS_METH_KEYWORDS = 2, QS_METH_NOARGS = 4, QS_METH_FASTCALL = 0x80 };
enum { QS_PY_FILE_INPUT = 257 };
/* Py_TPFLAGS_*_SUBCLASS */
enum { QS_PY_INT = 1 << 24, QS_PY_LIST = 1 << 25, QS_PY_TUPLE = 1 << 26, QS_PY_STR = 1 << 28 };

struct qs_python {
/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define QS_PYTHON(result, name, parameters) result(*name) parameters;
#include "shim/python/api.def"
#undef QS_PYTHON
};

extern struct qs_python qs_python;

/* False if the process runs no CPython of version 3.9 or later. Needs no GIL. */
bool qs_python_is_running(void);

/* Whether this thread has the GIL. */
bool qs_python_holds_gil(void);

/* An attribute's name, which is interned on first use. Python finds such a name in its types'
 * caches, and any other only by a search of the classes. */
struct qs_python_name {
    const char *text;
    PyObject *interned;
};

/* With the GIL. Null, with or without an exception, if `object` is null or has no such attribute.
 */
PyObject *qs_python_attribute(PyObject *object, struct qs_python_name *name);

/* With the GIL. The reference is borrowed from the object. */
PyObject *qs_python_type_of(PyObject *object);
