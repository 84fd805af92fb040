/* Walks the garbage collector's lists in place, a few milliseconds at a time. gc.get_objects would
 * hold the GIL throughout, and leaves out what gc.freeze has set aside. Between slices a marker
 * object keeps the position, which is safe because the collector moves an object only towards the
 * end of its list, or to the end of an older one. */
#include "shim/python/heap.h"

#include <stdint.h>
#include <stdlib.h>
#include <time.h>

#include "base/runtime.h"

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

/* The heads of the lists, in struct _gc_runtime_state: three generations, youngest first, and then
 * the frozen objects. Up to 3.13, a pointer to the youngest lies in between. */
struct generation {
    struct links head;
    int threshold, count;
};
enum { GENERATIONS = 3 };

enum { SLICE_MS = 4, OBJECTS_PER_CLOCK_READ = 1024 };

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

static void search_all_at_once(struct search *search)
{
    PyObject *gc = qs_python.PyImport_ImportModule("gc");
    PyObject *all = gc ? qs_python.PyObject_CallMethod(gc, "get_objects", NULL) : NULL;
    for (ssize_t i = 0, count = all ? qs_python.PyList_Size(all) : 0; i < count; i++) {
        PyObject *object = qs_python.PyList_GetItem(all, i);
        consider(search, object, qs_python_type_of(object));
    }
    qs_python.Py_DecRef(all);
    qs_python.Py_DecRef(gc);
}

/* A free-threaded build has another head, and no links. */
static bool has_known_links(PyObject *object)
{
    PyObject *version = qs_python.PySys_GetObject("hexversion");
    return version && qs_python.PyLong_AsLong(version) >> 16 <= NEWEST_KNOWN &&
           ((struct object_head *)object)->type == qs_python_type_of(object) &&
           qs_python.PyObject_GC_IsTracked(object);
}

static struct links *target(uintptr_t link)
{
    return (struct links *)(link & ~(uintptr_t)LINK_FLAGS);
}

static void point(uintptr_t *link, const struct links *to)
{
    *link = (*link & LINK_FLAGS) | (uintptr_t)to;
}

static void move_behind(struct links *node, struct links *before)
{
    point(&target(node->previous)->next, target(node->next));
    point(&target(node->next)->previous, target(node->previous));
    point(&node->next, target(before->next));
    point(&node->previous, before);
    point(&target(before->next)->previous, node);
    point(&before->next, node);
}

/* Finds the list heads, oldest first, from a new object, which is the last of the youngest list.
 * Returns false if the memory there does not have the expected layout. */
static bool find_heads(PyObject *newest, struct links *heads[GENERATIONS + 1])
{
    if (!has_known_links(newest))
        return false;
    struct generation *youngest = (struct generation *)target(((struct links *)newest - 1)->next);
    uintptr_t *after = (uintptr_t *)(youngest + GENERATIONS);
    heads[0] = (struct links *)(after + (*after == (uintptr_t)youngest));
    for (int i = 0; i < GENERATIONS; i++)
        heads[GENERATIONS - i] = &youngest[i].head;
    for (int i = 0; i <= GENERATIONS; i++)
        if (!target(heads[i]->next) || target(target(heads[i]->next)->previous) != heads[i])
            return false;
    return true;
}

/* Without the pause, this thread would have the GIL back before a waiting one woke. */
static void let_host_run(void)
{
    void *state = qs_python.PyEval_SaveThread();
    nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
    qs_python.PyEval_RestoreThread(state);
}

/* A collection may carry the marker to another list, so any head ends this one. */
static void search_in_slices(struct search *search, struct links *marker,
                             struct links *const heads[GENERATIONS + 1])
{
    uintptr_t lowest = (uintptr_t)heads[GENERATIONS], span = (uintptr_t)heads[0] - lowest;
    uint64_t slice_end_ms = qs_now_ms() + SLICE_MS, seen = 0;
    for (int list = 0; list <= GENERATIONS; list++) {
        for (struct links *node = target(heads[list]->next); (uintptr_t)node - lowest > span;
             node = target(node->next)) {
            consider(search, (PyObject *)(node + 1), ((struct object_head *)(node + 1))->type);
            if (++seen % OBJECTS_PER_CLOCK_READ || node == marker || qs_now_ms() < slice_end_ms)
                continue;
            move_behind(marker, node);
            let_host_run();
            node = marker;
            slice_end_ms = qs_now_ms() + SLICE_MS;
        }
    }
}

PyObject *qs_python_instances(PyObject *classes)
{
    struct search search = {.class_count = qs_python.PyList_Size(classes)};
    search.classes = calloc(search.class_count, sizeof(void *));
    search.found = search.classes ? qs_python.PyList_New(0) : NULL;
    PyObject *marker = search.found ? qs_python.PyList_New(0) : NULL;
    if (marker) {
        for (size_t i = 0; i < search.class_count; i++)
            search.classes[i] = qs_python.PyList_GetItem(classes, (ssize_t)i);
        qsort(search.classes, search.class_count, sizeof(void *), compare);
        struct links *heads[GENERATIONS + 1];
        if (find_heads(marker, heads))
            search_in_slices(&search, (struct links *)marker - 1, heads);
        else
            search_all_at_once(&search);
    }
    free(search.classes);
    qs_python.Py_DecRef(marker);
    if (!qs_python.PyErr_Occurred())
        return search.found;
    qs_python.Py_DecRef(search.found);
    return NULL;
}
