/* Makes a dump on the reporter's thread: picks the error, has its operands copied, names the file.
 */
#include "shim/dump/dump.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/message.h"
#include "core/options.h"
#include "shim/dump/contents.h"

static _Atomic enum qs_dump_state state;
static _Atomic pid_t writer; /* a thread id */

/* The reporter's lock guards the next three. */
static struct qs_dump dump;
static char path[PATH_MAX];
static bool has_skipped_error;

static pthread_once_t folder_once = PTHREAD_ONCE_INIT;
static char folder[PATH_MAX];

static void make_folder(void)
{
    if (qs_make_folder(qs_options.dump, folder) && access(folder, W_OK | X_OK) == 0)
        return;
    qs_say("QUANTSAN_DUMP=%.400s is not a folder that can be written (%m). Nothing will be saved.",
           qs_options.dump);
    *folder = '\0';
}

bool qs_dump_is_pending(void)
{
    return qs_options.dump && state == QS_DUMP_OPEN;
}

struct qs_dump_buffer *qs_dump_buffer_new(void)
{
    if (!qs_dump_is_pending())
        return NULL;
    pthread_once(&folder_once, make_folder);
    if (!*folder)
        return NULL;
    struct qs_dump_buffer *dump_buffer = mmap(NULL, sizeof *dump_buffer, PROT_READ | PROT_WRITE,
                                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (dump_buffer == MAP_FAILED) {
        qs_say("QUANTSAN_DUMP: no memory could be set aside (%m). Nothing will be saved.");
        return NULL;
    }
    /* Copy-on-write after a fork could separate these pages from the ones that the GPU writes. */
    madvise(dump_buffer, sizeof *dump_buffer, MADV_DONTFORK);
    return dump_buffer;
}

void qs_dump_buffer_free(struct qs_dump_buffer *dump_buffer)
{
    munmap(dump_buffer, sizeof *dump_buffer);
}

static void enter(enum qs_dump_state next)
{
    __atomic_store_n(&dump.kept.dump_buffer->state, next, __ATOMIC_SEQ_CST);
    state = next;
}

static bool run_copies(void (*list_copies)(struct qs_dump *))
{
    struct qs_dump_buffer *dump_buffer = dump.kept.dump_buffer;
    list_copies(&dump);
    uint32_t request = __atomic_add_fetch(&dump_buffer->ordered, 1, __ATOMIC_SEQ_CST);
    for (uint64_t start = qs_nanoseconds();
         __atomic_load_n(&dump_buffer->filled, __ATOMIC_ACQUIRE) != request; qs_pause())
        if (qs_nanoseconds() - start > QS_DUMP_FILLING_NS)
            return false;
    return true;
}

/* Process ids repeat, in containers and across exec, and an earlier dump is never touched. */
static void choose_path(void)
{
    char host[HOST_NAME_MAX + 1] = "", suffix[16] = "";
    gethostname(host, sizeof host - 1);
    for (char *slash; (slash = strchr(host, '/'));)
        *slash = '_';
    int number = 1;
    do {
        snprintf(path, sizeof path, "%.3900s/quantsan-%s-%d%s.safetensors", folder, host, getpid(),
                 suffix);
        snprintf(suffix, sizeof suffix, "-%d", ++number);
    } while (access(path, F_OK) == 0);
}

const char *qs_dump_take(const struct qs_record *record)
{
    if (!qs_dump_is_pending() || record->severity != QS_ERROR || record->follows)
        return NULL;
    /* No check is waiting to copy operands if the error was found on the host or long after its
     * op, or if its executor has no dump buffer. */
    if (!record->call || record->loading || record->is_provisional) {
        bool is_parameter =
            record->check == QS_CHECK_NON_FINITE && QS_PAYLOAD(non_finite, record)->reached;
        if (!has_skipped_error &&
            (record->loading || record->check == QS_CHECK_SCALE_SHAPE || is_parameter))
            qs_say("the next error was found when its operands could not be copied, so a later "
                   "error will be dumped instead.");
        has_skipped_error = true;
        return NULL;
    }
    if (!qs_saved_calls_copy(record->call, &dump.kept)) {
        qs_say("the next error's operands are no longer known, so they are not saved.");
        return NULL;
    }
    writer = gettid();
    dump.error = *record;
    dump.kept.dump_buffer->call = record->call;
    enter(QS_DUMP_COPYING);
    if (!run_copies(qs_list_index_copies) || !run_copies(qs_list_operand_copies)) {
        enter(QS_DUMP_CLOSED);
        qs_say("the next error's operands were not copied in time, so they are not saved.");
        return NULL;
    }
    enter(QS_DUMP_WRITING);
    choose_path();
    return path;
}

void qs_dump_write(const char *finding)
{
    if (!qs_write_dump(&dump, finding, path))
        qs_say("the operands could not be saved in %.400s (%m).", folder);
    else if (dump.is_partial)
        qs_say("the operands are over %d MiB, so the scales and a window around the fault are "
               "saved: quantsan explain %s",
               QS_DUMP_BYTES >> 20, path);
    else
        qs_say("the operands are saved: quantsan explain %s", path);
    enter(QS_DUMP_CLOSED);
}

void qs_dump_await(void)
{
    for (uint64_t start = qs_nanoseconds();
         (state == QS_DUMP_COPYING || state == QS_DUMP_WRITING) && writer != gettid() &&
         qs_nanoseconds() - start < QS_DUMP_WRITING_NS;)
        qs_pause();
}

void qs_dump_forget(void)
{
    if (state != QS_DUMP_OPEN)
        memset(&dump, 0, sizeof dump);
    state = QS_DUMP_OPEN;
    has_skipped_error = false;
}
