/* Resolves the functions of api.def, where Python's own extensions find them. */
#include "shim/python/api.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/symbols.h"

struct qs_python qs_python;

static bool is_complete = true;

static void *find(const char *name)
{
    void *function = is_complete ? qs_real_dlsym()(RTLD_DEFAULT, name) : NULL;
    is_complete = function != NULL;
    return function;
}

static void resolve(void)
{
#define QS_PYTHON(result, name, parameters) qs_python.name = find(#name);
#include "shim/python/api.def"
#undef QS_PYTHON
}

bool qs_python_is_running(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, resolve);
    return is_complete && qs_python.Py_IsInitialized();
}

/* PyGILState_Check says yes to any thread once there has been a second interpreter. */
bool qs_python_holds_gil(void)
{
    return qs_python_is_running() && qs_python.PyGILState_Check() &&
           qs_python.PyThreadState_GetDict();
}

PyObject *qs_python_attribute(PyObject *object, struct qs_python_name *name)
{
    if (object && !name->interned)
        name->interned = qs_python.PyUnicode_InternFromString(name->text);
    return object && name->interned ? qs_python.PyObject_GetAttr(object, name->interned) : NULL;
}

PyObject *qs_python_type_of(PyObject *object)
{
    PyObject *type = qs_python.PyObject_Type(object);
    qs_python.Py_DecRef(type);
    return type;
}
