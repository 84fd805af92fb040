/* Finds objects in the Python heap, frozen ones included. */
#pragma once

#include "shim/python/api.h"

/* A new list of the objects whose class is in the list `classes`; some may be there twice. Null on
 * failure. Needs the GIL, and lets go of it every few milliseconds. */
PyObject *qs_python_instances(PyObject *classes);
