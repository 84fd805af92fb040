/* Polls the mailboxes, and decides when a summary is due. */
#include "report/reporter.h"

#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "dump/dump.h"
#include "options.h"
#include "process.h"
#include "rank.h"
#include "report/control.h"
#include "report/farewell.h"
#include "report/intake.h"
#include "report/output.h"
#include "report/site_lines.h"
#include "report/suppressed.h"
#include "state/arming.h"
#include "state/coverage.h"

enum { POLL_MS = 5, FIRST_SUMMARY_MS = 50, SLOWEST_SUMMARY_MS = 60000, EXIT_PATIENCE_S = 2 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t started_in;

static struct {
    struct qs_mailbox *mailboxes[QS_MAX_MAILBOXES];
    uint64_t waiting_since_ms[QS_MAX_MAILBOXES]; /* for a name; 0 if the mailbox was emptied */
    int mailbox_count;
    struct qs_summary summary, logged;
    /* Summaries come quickly after news, then ever more rarely: a server runs for months. */
    uint64_t summary_due_ms, summary_gap_ms;
    bool finished;
} reporter;

/* Room for a summary that lists every op and suppression, escaped. Untouched pages cost nothing. */
static char buffer[QS_MAX_OPS * 6144];

static void hasten_summary(void)
{
    reporter.summary_gap_ms = FIRST_SUMMARY_MS;
    if (reporter.summary_due_ms > qs_now_ms() + FIRST_SUMMARY_MS)
        reporter.summary_due_ms = qs_now_ms() + FIRST_SUMMARY_MS;
}

static void update_summary(void)
{
    struct qs_summary *summary = &reporter.summary;
    qs_summary_count_calls(summary);
    memset(summary->counters, 0, sizeof summary->counters);
    summary->counters[QS_DROPPED] = summary->not_held;
    for (uint64_t i = 0; i < summary->site_count; i++)
        summary->sites[i].repeats = 0;
    for (int m = 0; m < reporter.mailbox_count; m++) {
        struct qs_mailbox *mailbox = reporter.mailboxes[m];
        for (int i = 0; i < QS_COUNTER_COUNT; i++)
            summary->counters[i] += QS_SHARED(mailbox->counters[i]);
        for (uint64_t i = 0; i < summary->site_count; i++)
            summary->sites[i].repeats += QS_SHARED(mailbox->site_repeats[summary->sites[i].site]);
    }
}

static void log_summary(bool final, bool is_asked_for)
{
    update_summary();
    if (!final && !is_asked_for &&
        memcmp(&reporter.summary, &reporter.logged, sizeof reporter.logged) == 0)
        return;
    struct qs_line line = QS_LINE(buffer);
    qs_summary_json(&reporter.summary, final, &line);
    qs_log_append(&line);
    reporter.logged = reporter.summary;
    if (is_asked_for)
        return;
    reporter.summary_due_ms = qs_now_ms() + reporter.summary_gap_ms;
    reporter.summary_gap_ms += reporter.summary_gap_ms / 4;
    if (reporter.summary_gap_ms > SLOWEST_SUMMARY_MS)
        reporter.summary_gap_ms = SLOWEST_SUMMARY_MS;
}

static void write_last_summary(void)
{
    if (reporter.finished)
        return;
    reporter.finished = true;
    qs_log_sites(true);
    log_summary(true, false);
    struct qs_line line = QS_LINE(buffer);
    qs_summary_text(&reporter.summary, &line);
    qs_write_text(&line);
}

/* A check in trap mode goes by `spares` once its records are taken, so they are marked as taken
 * last. */
static void drain(struct qs_mailbox *mailbox, uint64_t *waiting_since_ms, bool at_exit)
{
    uint32_t number = mailbox->taken;
    uint64_t since = *waiting_since_ms ? *waiting_since_ms : qs_now_ms();
    bool traps = false, waits = false;
    for (;; number++) {
        const struct qs_record *record = &mailbox->records[number % QS_MAILBOX_RECORDS];
        if (__atomic_load_n(&record->sequence, __ATOMIC_ACQUIRE) != number + 1)
            break;
        waits = !at_exit && !traps && qs_awaits_name(record, qs_now_ms() - since);
        if (waits)
            break;
        qs_log_sites(false);
        traps |= qs_take_in(record, &reporter.summary) && record->traps;
    }
    *waiting_since_ms = waits ? since : 0;
    if (traps)
        QS_SHARED(mailbox->spares) = false;
    if (traps && !reporter.finished) {
        qs_say("trap mode: stopping at this error.");
        write_last_summary();
    }
    if (number != mailbox->taken)
        __atomic_store_n(&mailbox->taken, number, __ATOMIC_RELEASE);
}

static uint64_t reported(void)
{
    const uint64_t *findings = reporter.summary.findings;
    return findings[QS_ERROR] + findings[QS_WARNING] + findings[QS_NOTE] +
           reporter.summary.suppressed;
}

static void drain_all(bool at_exit)
{
    qs_log_sites(false);
    qs_release_held(&reporter.summary, false);
    for (int i = 0; i < reporter.mailbox_count; i++)
        drain(reporter.mailboxes[i], &reporter.waiting_since_ms[i], at_exit);
    qs_release_held(&reporter.summary, at_exit);
}

void qs_reporter_flush(void)
{
    pthread_mutex_lock(&lock);
    uint64_t before = reported();
    drain_all(false);
    if (qs_control_poll() || reported() != before || qs_armed() != reporter.logged.armed)
        hasten_summary();
    bool is_asked_for = qs_control_wants_summary();
    if (qs_options.log && !reporter.finished &&
        (is_asked_for || qs_now_ms() >= reporter.summary_due_ms))
        log_summary(false, is_asked_for);
    pthread_mutex_unlock(&lock);
}

static void *poll_forever(void *unused)
{
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
        qs_reporter_flush();
        if (qs_farewell_is_wanted()) {
            qs_reporter_finish();
            qs_farewell_is_done();
        }
    }
    return unused;
}

static void announce(void)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    const char *path = qs_options.log ? qs_log_create(qs_options.log, host) : NULL;
    const char *level = qs_level_names[qs_options.level];
    qs_rank_start();
    char rank[32] = "";
    if (qs_rank() >= 0)
        snprintf(rank, sizeof rank, " (rank %d)", qs_rank());
    qs_say("version %s is checking pid %d%s on %s: level %s%s%s%s", QS_VERSION, getpid(), rank,
           host, level, qs_options.trap ? ", trap mode" : "", path ? ", log " : "",
           path ? path : "");

    struct qs_line line = QS_LINE(buffer);
    qs_put(&line,
           "{\"type\": \"start\", \"schema\": 1, \"version\": \"%s\", \"pid\": %d, "
           "\"level\": \"%s\", \"trap\": %s, \"host\": ",
           QS_VERSION, getpid(), level, qs_options.trap ? "true" : "false");
    qs_put_json_string(&line, host);
    qs_put_rank_json(&line);
    qs_put_json_time(&line, "time");
    qs_put(&line, "}\n");
    qs_log_append(&line);
    if (path)
        qs_control_watch(path);
}

void qs_reporter_start(void)
{
    if (started_in)
        return;
    pthread_mutex_lock(&lock);
    if (!started_in) {
        announce();
        hasten_summary();
        int error = qs_start_thread(QS_REPORTER_THREAD, poll_forever);
        if (error)
            qs_process_stop_checking("starting the reporter thread", error);
        started_in = getpid();
    }
    pthread_mutex_unlock(&lock);
}

struct qs_mailbox *qs_reporter_new_mailbox(void)
{
    struct qs_mailbox *mailbox =
        mmap(NULL, sizeof *mailbox, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mailbox == MAP_FAILED)
        return NULL;
    /* Copy-on-write after a fork could part these pages from the ones that the GPU writes. */
    madvise(mailbox, sizeof *mailbox, MADV_DONTFORK);
    mailbox->spares = qs_may_suppress();
    pthread_mutex_lock(&lock);
    reporter.mailboxes[reporter.mailbox_count++] = mailbox;
    pthread_mutex_unlock(&lock);
    qs_arming_attach(mailbox);
    return mailbox;
}

void qs_reporter_finish(void)
{
    /* A child of vfork shares this memory and has run no fork handler. */
    if (!started_in || started_in != getpid())
        return;
    qs_dump_await();
    /* A signal handler may be ending the process on the very thread that holds the lock. */
    struct timespec deadline = {.tv_sec = time(NULL) + EXIT_PATIENCE_S};
    if (pthread_mutex_timedlock(&lock, &deadline) != 0)
        return;
    drain_all(true);
    write_last_summary();
    pthread_mutex_unlock(&lock);
}

void qs_reporter_forget(void)
{
    pthread_mutex_init(&lock, NULL);
    started_in = 0;
    memset(&reporter, 0, sizeof reporter);
    qs_log_forget();
    qs_control_forget();
    qs_intake_forget();
    qs_site_lines_forget();
    qs_suppressed_forget();
    qs_rank_forget();
}
