/* Reads the frame of Inductor's generated function `launcher`, whose parameters are the kernel's.
 * The static launcher keeps the GIL through the launch. */
#include "shim/hooks/launch/inductor/frame.h"

#include "shim/hooks/launch/triton/call.h"
#include "shim/hooks/torch/python_tensor.h"

/* `launcher` is usually the second frame, after the static launcher's own method. */
enum { DEEPEST_LAUNCHER = 2, FRAMES = DEEPEST_LAUNCHER + 3 };

static const struct qs_python *const py = &qs_python;

/* A model calls `launcher` through CachingAutotuner.run. The autotuner's benchmarks call it
 * directly, and tuning at compile time calls `run` from a module's top level, on random inputs. */
static PyObject *serving_launcher(PyObject *const frames[FRAMES])
{
    int at = 0;
    while (at <= DEEPEST_LAUNCHER && !qs_frame_is_named(frames[at], "launcher"))
        at++;
    bool serves = at <= DEEPEST_LAUNCHER && qs_frame_is_named(frames[at + 1], "run") &&
                  !qs_frame_is_named(frames[at + 2], "<module>");
    return serves ? frames[at] : NULL;
}

PyObject *qs_inductor_served_arguments(void)
{
    if (!qs_python_holds_gil() || py->PyErr_Occurred())
        return NULL;
    PyObject *frames[FRAMES] = {py->PyEval_GetFrame()};
    py->Py_IncRef(frames[0]);
    for (int i = 1; i < FRAMES && frames[i - 1]; i++)
        frames[i] = py->PyFrame_GetBack(frames[i - 1]);
    py->PyErr_Clear();

    PyObject *launcher = serving_launcher(frames);
    PyObject *locals = qs_locals_of(launcher);
    py->PyErr_Clear();
    for (int i = 0; i < FRAMES; i++)
        py->Py_DecRef(frames[i]);
    return locals;
}

bool qs_inductor_tensor(PyObject *arguments, const char *name, struct qs_geometry *geometry,
                        struct qs_tensor *found)
{
    PyObject *tensor = py->PyMapping_GetItemString(arguments, name);
    struct qs_value value = qs_read_python_tensor(tensor ? qs_tensor_impl_of(tensor) : 0, geometry);
    py->PyErr_Clear();
    py->Py_DecRef(tensor);
    *found = value.tensor;
    return value.type == QS_VALUE_TENSOR;
}
