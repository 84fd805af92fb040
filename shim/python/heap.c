/* This is C so that the GIL is held throughout. A thread that ran while the list of all objects
 * existed would find its half-built tuples shared, and fail to resize them. */
#include "python/heap.h"

#include <stdint.h>
#include <stdlib.h>

/* The collector's links, which precede every object that it tracks, and the object's first words.
 * This is PyGC_Head of Include/internal/pycore_gc.h, the same from 3.8 to NEWEST_KNOWN. */
struct links {
    uintptr_t next, previous;
};
struct object_head {
    ssize_t references;
    PyObject *type;
};
enum { LINK_FLAGS = 3, NEWEST_KNOWN = 0x030E };

struct search {
    PyObject **classes; /* sorted */
    size_t class_count;
    PyObject *found;
};

static int compare(const void *left, const void *right)
{
    uintptr_t a = *(const uintptr_t *)left, b = *(const uintptr_t *)right;
    return (a > b) - (a < b);
}

static void consider(struct search *search, PyObject *object, PyObject *type)
{
    if (bsearch(&type, search->classes, search->class_count, sizeof(void *), compare))
        qs_python.PyList_Append(search->found, object);
}

static PyObject *type_of(PyObject *object)
{
    PyObject *type = qs_python.PyObject_Type(object);
    qs_python.Py_DecRef(type);
    return type;
}

static void search_unfrozen(struct search *search, PyObject *gc)
{
    PyObject *all = qs_python.PyObject_CallMethod(gc, "get_objects", NULL);
    for (ssize_t i = 0, count = all ? qs_python.PyList_Size(all) : 0; i < count; i++) {
        PyObject *object = qs_python.PyList_GetItem(all, i);
        consider(search, object, type_of(object));
    }
    qs_python.Py_DecRef(all);
}

/* A free-threaded build has another head, and no links. */
static bool has_known_links(PyObject *object)
{
    PyObject *version = qs_python.PySys_GetObject("hexversion");
    return version && qs_python.PyLong_AsLong(version) >> 16 <= NEWEST_KNOWN &&
           ((struct object_head *)object)->type == type_of(object) &&
           qs_python.PyObject_GC_IsTracked(object);
}

/* gc.get_objects leaves out what gc.freeze has set aside, and thawing would change the host. All of
 * that is on one ring, as is the sys module, which is older than any freeze. One node of the ring
 * is no object but part of the collector's state: what stands in its type's place is a count, which
 * is compared and never followed. */
static void search_frozen(struct search *search, PyObject *gc, PyObject *sys)
{
    PyObject *frozen = qs_python.PyObject_CallMethod(gc, "get_freeze_count", NULL);
    long left = frozen && has_known_links(sys) ? qs_python.PyLong_AsLong(frozen) : 0;
    for (struct links *node = (struct links *)sys - 1; left > 0; left--) {
        node = (struct links *)(node->next & ~(uintptr_t)LINK_FLAGS);
        consider(search, (PyObject *)(node + 1), ((struct object_head *)(node + 1))->type);
    }
    qs_python.Py_DecRef(frozen);
}

PyObject *qs_python_instances(PyObject *classes)
{
    PyObject *gc = qs_python.PyImport_ImportModule("gc");
    PyObject *sys = gc ? qs_python.PyImport_ImportModule("sys") : NULL;
    struct search search = {.class_count = qs_python.PyList_Size(classes)};
    search.classes = sys ? calloc(search.class_count, sizeof(void *)) : NULL;
    search.found = search.classes ? qs_python.PyList_New(0) : NULL;
    if (search.found) {
        for (size_t i = 0; i < search.class_count; i++)
            search.classes[i] = qs_python.PyList_GetItem(classes, (ssize_t)i);
        qsort(search.classes, search.class_count, sizeof(void *), compare);
        search_frozen(&search, gc, sys);
        if (!qs_python.PyErr_Occurred())
            search_unfrozen(&search, gc);
    }
    free(search.classes);
    qs_python.Py_DecRef(sys);
    qs_python.Py_DecRef(gc);
    if (!qs_python.PyErr_Occurred())
        return search.found;
    qs_python.Py_DecRef(search.found);
    return NULL;
}
