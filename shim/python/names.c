/* Runs names.py on a thread of its own, and stops doing so before the interpreter shuts down. */
#include "shim/python/names.h"

#include <semaphore.h>

#include "base/libraries.h"
#include "base/message.h"
#include "base/runtime.h"
#include "core/arming.h"
#include "core/log/rank.h"
#include "core/options.h"
#include "core/sites/locations.h"
#include "core/sites/parameters.h"
#include "shim/python/heap.h"

/* A search takes the GIL from the host, so the thread then rests for longer than it ran. The rest
 * doubles after a search that names nothing, as when weights are ever new temporaries, unless a
 * record needs the names. */
enum { REST_PER_WORK = 4, LONGEST_REST_MS = 60000, EXIT_TIMEOUT_S = 10, MAX_ROUNDS = 4 };

/* How long, in all, a program that records may be held up for the names of its weights. */
enum { PATIENCE_MS = 3000 };

extern const char qs_names_script[];

static atomic_bool started, hurried, closed, is_awaited;
static _Atomic uint64_t waited_ms;
static _Atomic uint64_t refresh_wanted_ms,
    refreshed_ms; /* when all names were last asked for, and last valid */
static sem_t wakeup;
static pthread_mutex_t searching = PTHREAD_MUTEX_INITIALIZER; /* taken before the GIL */
static PyObject *script;

static bool load_script(void)
{
    if (script)
        return true;
    PyObject *module = qs_python.PyModule_New("quantsan_names");
    PyObject *code =
        module ? qs_python.Py_CompileString(qs_names_script, "<quantsan>", QS_PY_FILE_INPUT) : NULL;
    PyObject *scope = code ? qs_python.PyModule_GetDict(module) : NULL;
    bool ready = scope && qs_python.PyDict_SetItemString(scope, "__builtins__",
                                                         qs_python.PyEval_GetBuiltins()) == 0;
    PyObject *result = ready ? qs_python.PyEval_EvalCode(code, scope, scope) : NULL;
    script = result ? module : NULL;
    qs_python.Py_DecRef(result ? result : module);
    qs_python.Py_DecRef(code);
    return script != NULL;
}

static void learn_rank(void)
{
    int rank, world_size;
    PyObject *answer = qs_python.PyObject_CallMethod(script, "rank", NULL);
    if (answer && qs_python.PyArg_ParseTuple(answer, "ii", &rank, &world_size) && world_size > 1)
        qs_rank_from_torch(rank, world_size);
    qs_python.Py_DecRef(answer);
    qs_python.PyErr_Clear();
}

static void learn_model(PyObject *modules)
{
    PyObject *list = qs_python.PyObject_CallMethod(script, "float_parameters", "(O)", modules);
    for (ssize_t i = 0; list && i < qs_python.PyList_Size(list); i++) {
        const char *name, *format;
        unsigned long long elements, columns;
        void *address;
        if (!qs_python.PyArg_ParseTuple(qs_python.PyList_GetItem(list, i), "KssKK", &address, &name,
                                        &format, &elements, &columns))
            continue;
        enum qs_format known = qs_format_named(format);
        if (known != QS_FORMAT_COUNT)
            qs_parameter_list(address, name, known, elements, columns);
    }
    qs_parameters_listed();
    qs_python.Py_DecRef(list);
    qs_python.PyErr_Clear();
    PyObject *is_encoder = qs_python.PyObject_CallMethod(script, "is_encoder", "(O)", modules);
    qs_arming_notice_encoder(is_encoder && qs_python.PyLong_AsLong(is_encoder) == 1);
    qs_python.Py_DecRef(is_encoder);
    qs_python.PyErr_Clear();
}

/* Lists QS_CLUES addresses for each site from `first` up to `end`. */
static PyObject *list_clues(uint32_t first, uint32_t end)
{
    PyObject *addresses = qs_python.PyList_New(0);
    for (uint32_t i = 0; addresses && i < (end - first) * QS_CLUES; i++) {
        const void *clue = qs_location_clues(first + i / QS_CLUES)[i % QS_CLUES];
        PyObject *address = qs_python.Py_BuildValue("K", (unsigned long long)(uintptr_t)clue);
        qs_python.PyList_Append(addresses, address);
        qs_python.Py_DecRef(address);
    }
    return addresses;
}

/* Tied weights take their first module's name. A shared scale or cache says nothing of a layer. */
static bool name_site(uint32_t site, PyObject *owners, ssize_t first)
{
    for (int clue = 0; clue < QS_CLUES; clue++) {
        const char *layer;
        int expert, is_shared, is_new;
        PyObject *owner = qs_python.PyList_GetItem(owners, first + clue);
        if (!owner ||
            !qs_python.PyArg_ParseTuple(owner, "zipp", &layer, &expert, &is_shared, &is_new)) {
            qs_python.PyErr_Clear();
        } else if (layer && (clue == QS_WEIGHT_CLUE || !is_shared)) {
            qs_location_name(site, layer, expert, is_new);
            return true;
        }
    }
    return false;
}

/* Needs the GIL. Returns whether it named any site. A weight that first ran during the search may
 * belong to a module that is newer than the list, so if it has no owner it waits for the next. */
static bool search(void)
{
    uint64_t began_ms = qs_now_ms();
    bool renews_all = refresh_wanted_ms > refreshed_ms;
    uint32_t first, end, first_late;
    qs_locations_unasked(&first, &first_late);
    PyObject *classes =
        load_script() ? qs_python.PyObject_CallMethod(script, "module_classes", NULL) : NULL;
    PyObject *modules = classes ? qs_python_instances(classes) : NULL;
    bool failed = !modules, named = false;
    if (modules) {
        learn_rank();
        learn_model(modules);
    }
    /* The model's first pass adds sites meanwhile. */
    uint32_t postponed = QS_NO_SITE;
    for (int round = 0; round < MAX_ROUNDS && !postponed; round++) {
        if (!qs_locations_unasked(&first, &end) && (round || !renews_all))
            break;
        first = renews_all && !round ? 1 : first;
        PyObject *clues = failed ? NULL : list_clues(first, end);
        PyObject *owners =
            clues ? qs_python.PyObject_CallMethod(script, "owners", "OO", modules, clues) : NULL;
        failed = !owners;
        for (uint32_t site = first; owners && site < end; site++) {
            if (name_site(site, owners, (site - first) * QS_CLUES))
                named = true;
            else if (!postponed && site >= first_late && qs_location_clues(site)[QS_WEIGHT_CLUE])
                postponed = site;
        }
        qs_locations_asked(postponed ?: end);
        qs_python.Py_DecRef(owners);
        qs_python.Py_DecRef(clues);
    }
    if (renews_all)
        refreshed_ms = began_ms;
    qs_python.PyErr_Clear();
    qs_python.Py_DecRef(modules);
    qs_python.Py_DecRef(classes);
    static bool said;
    if (failed && !said)
        qs_say("asking Python for the names of layers failed. Findings give a site's number in "
               "place of its layer.");
    said |= failed;
    return named;
}

static bool is_wanted(void)
{
    uint32_t first, end;
    return !closed && (qs_locations_unasked(&first, &end) || refresh_wanted_ms > refreshed_ms);
}

static void rest(uint64_t milliseconds)
{
    for (uint64_t end = qs_now_ms() + milliseconds; !hurried && qs_now_ms() < end;)
        nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL);
}

/* The time by the clock would include waits for the GIL, which a compiler can hold for seconds. */
static uint64_t work_ms(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

static void *search_forever(void *unused)
{
    for (uint64_t rest_ms = 0;;) {
        while (!is_wanted())
            sem_wait(&wakeup);
        uint64_t start = work_ms();
        bool named = false;
        pthread_mutex_lock(&searching);
        if (is_wanted() && qs_python.Py_IsInitialized()) {
            int state = qs_python.PyGILState_Ensure();
            named = search();
            qs_python.PyGILState_Release(state);
        }
        pthread_mutex_unlock(&searching);
        hurried = false;
        rest_ms = (work_ms() - start + 1) * REST_PER_WORK +
                  (named || qs_options.record ? 0 : 2 * rest_ms);
        rest_ms = rest_ms < LONGEST_REST_MS ? rest_ms : LONGEST_REST_MS;
        rest(rest_ms);
    }
    return unused;
}

/* Python's atexit runs this while the interpreter is whole. No search begins after it. */
static PyObject *close_searches(PyObject *self, PyObject *nothing)
{
    (void)self, (void)nothing;
    struct timespec deadline = {.tv_sec = time(NULL) + EXIT_TIMEOUT_S};
    void *state = qs_python.PyEval_SaveThread();
    bool locked = pthread_mutex_timedlock(&searching, &deadline) == 0;
    qs_python.PyEval_RestoreThread(state);
    if (locked && started && is_wanted())
        search();
    closed = true;
    if (locked)
        pthread_mutex_unlock(&searching);
    return qs_python.Py_BuildValue("");
}

/* Runs as a pending call, which Python makes before its atexit functions at the latest. */
static int register_closing(void *unused)
{
    (void)unused;
    static struct qs_python_method method = {"quantsan_names", close_searches, QS_METH_NOARGS, ""};
    PyObject *atexit = qs_python.PyImport_ImportModule("atexit");
    PyObject *function = atexit ? qs_python.PyCFunction_NewEx(&method, NULL, NULL) : NULL;
    if (function)
        qs_python.Py_DecRef(qs_python.PyObject_CallMethod(atexit, "register", "O", function));
    qs_python.Py_DecRef(function);
    qs_python.Py_DecRef(atexit);
    qs_python.PyErr_Clear();
    return 0;
}

/* Runs as a pending call, so before the program can free its model or end without running atexit.
 */
static int await_names(void *unused)
{
    (void)unused;
    is_awaited = false;
    uint64_t start = qs_now_ms();
    void *state = qs_python.PyEval_SaveThread();
    while (is_wanted() && waited_ms + (qs_now_ms() - start) < PATIENCE_MS) {
        qs_names_hurry();
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    waited_ms += qs_now_ms() - start;
    qs_python.PyEval_RestoreThread(state);
    return 0;
}

bool qs_names_available(void)
{
    return !closed && (started || (qs_has_library("libtorch_python.so") && qs_python_is_running()));
}

void qs_names_wake(bool has_new_weight)
{
    if (!atomic_exchange(&started, true) &&
        (qs_python.Py_AddPendingCall(register_closing, NULL) != 0 ||
         qs_start_thread("quantsan-names", search_forever) != 0)) {
        closed = true;
        qs_say("the search for layers' names could not start. Findings give a site's number in "
               "place of its layer.");
    }
    sem_post(&wakeup);
    /* An engine keeps its model for long enough. */
    if (has_new_weight && qs_options.record && !qs_has_engine() && waited_ms < PATIENCE_MS &&
        !atomic_exchange(&is_awaited, true) && qs_python.Py_AddPendingCall(await_names, NULL) != 0)
        is_awaited = false;
}

bool qs_names_refresh(uint64_t since_ms)
{
    if (closed || !started || refreshed_ms >= since_ms)
        return true;
    if (atomic_exchange(&refresh_wanted_ms, since_ms) != since_ms)
        sem_post(&wakeup);
    return false;
}

void qs_names_hurry(void)
{
    hurried = true;
}

__attribute__((constructor)) void qs_names_forget(void)
{
    started = hurried = is_awaited = false;
    refresh_wanted_ms = refreshed_ms = waited_ms = 0;
    sem_init(&wakeup, 0, 0);
    pthread_mutex_init(&searching, NULL);
}
