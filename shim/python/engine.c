/* Looks for vLLM and SGLang among the loaded libraries and in sys.modules. */
#include "shim/python/engine.h"

#include <errno.h>
#include <semaphore.h>
#include <unistd.h>

#include "base/libraries.h"
#include "base/runtime.h"
#include "core/arming.h"
#include "shim/per_process.h"
#include "shim/python/api.h"

enum { TIMEOUT_S = 1 };

/* A program that only uses an engine's kernels or layers imports none of these. */
static const char *const engine_modules[] = {"vllm.v1.engine",
                                             "vllm.v1.worker",
                                             "vllm.v1.engine.core",
                                             "vllm.v1.worker.gpu_worker",
                                             "sglang.srt.managers.scheduler",
                                             "sglang.srt.managers.tp_worker",
                                             "sglang.srt.model_executor.model_runner"};

static QS_PER_PROCESS pthread_once_t once = PTHREAD_ONCE_INIT;
static sem_t answered;

/* Needs the GIL. */
static void look_in_modules(void)
{
    PyObject *modules = qs_python.PySys_GetObject("modules");
    for (size_t i = 0; modules && i < sizeof engine_modules / sizeof *engine_modules; i++)
        if (qs_python.PyDict_GetItemString(modules, engine_modules[i]))
            qs_arming_notice_engine();
}

static void *look_with_gil(void *unused)
{
    int state = qs_python.PyGILState_Ensure();
    look_in_modules();
    qs_python.PyGILState_Release(state);
    sem_post(&answered);
    qs_thread_ends();
    return unused;
}

/* A hook may hold a lock that the GIL's owner wants, so only a helper thread waits for the GIL. */
static void look(void)
{
    if (qs_has_engine())
        return;
    if (qs_has_library("/vllm/_C")) {
        qs_arming_notice_engine();
    } else if (!qs_python_is_running()) {
        return;
    } else if (qs_python_holds_gil()) {
        look_in_modules();
    } else {
        struct timespec deadline;
        clock_gettime(CLOCK_REALTIME, &deadline);
        deadline.tv_sec += TIMEOUT_S;
        sem_init(&answered, 0, 0);
        int error = qs_start_thread("quantsan-engine", look_with_gil);
        if (error)
            qs_process_stop_checking("looking for a serving engine", error);
        else
            TEMP_FAILURE_RETRY(sem_timedwait(&answered, &deadline));
    }
}

void qs_look_for_engine(void)
{
    pthread_once(&once, look);
}
