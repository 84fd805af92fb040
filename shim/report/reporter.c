/* Polls the mailboxes, and decides when a summary is due. */
#include "report/reporter.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "options.h"
#include "process.h"
#include "report/control.h"
#include "report/finding.h"
#include "report/measure.h"
#include "report/output.h"
#include "report/summary.h"
#include "state/arming.h"
#include "state/coverage.h"
#include "state/loading.h"

enum { POLL_MS = 5, FIRST_SUMMARY_MS = 50, SLOWEST_SUMMARY_MS = 60000, EXIT_PATIENCE_S = 2 };

enum { MAX_HELD = 256 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic pid_t started_in;

static struct {
    struct qs_mailbox *mailboxes[QS_MAX_MAILBOXES];
    int mailbox_count;
    struct qs_summary summary, logged;
    /* Summaries come quickly after news, then ever more rarely: a server runs for months. */
    uint64_t summary_due_ms, summary_gap_ms;
    bool finished;
    uint32_t noted_zones; /* the terminal gets one note for each zone outside live data */
    /* Bad inputs of quantizers, until it is known whether they were weights. */
    struct qs_record held[MAX_HELD];
    int held_count;
    uint64_t not_held;
} reporter;

/* Room for a summary that lists every op with an escaped name. Untouched pages cost nothing. */
static char buffer[QS_MAX_OPS * 2048];

static uint64_t now_ms(void)
{
    return qs_nanoseconds() / 1000000;
}

static void hasten_summary(void)
{
    reporter.summary_gap_ms = FIRST_SUMMARY_MS;
    if (reporter.summary_due_ms > now_ms() + FIRST_SUMMARY_MS)
        reporter.summary_due_ms = now_ms() + FIRST_SUMMARY_MS;
}

static void update_summary(void)
{
    struct qs_summary *summary = &reporter.summary;
    qs_summary_count_calls(summary);
    memset(summary->counters, 0, sizeof summary->counters);
    summary->counters[QS_DROPPED] = reporter.not_held;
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

static void log_summary(bool final)
{
    update_summary();
    if (!final && memcmp(&reporter.summary, &reporter.logged, sizeof reporter.logged) == 0)
        return;
    struct qs_line line = QS_LINE(buffer);
    qs_summary_json(&reporter.summary, final, &line);
    qs_log_append(&line);
    reporter.logged = reporter.summary;
    reporter.summary_due_ms = now_ms() + reporter.summary_gap_ms;
    reporter.summary_gap_ms += reporter.summary_gap_ms / 4;
    if (reporter.summary_gap_ms > SLOWEST_SUMMARY_MS)
        reporter.summary_gap_ms = SLOWEST_SUMMARY_MS;
}

static void write_last_summary(void)
{
    if (reporter.finished)
        return;
    reporter.finished = true;
    log_summary(true);
    struct qs_line line = QS_LINE(buffer);
    qs_summary_text(&reporter.summary, &line);
    qs_write_text(&line);
}

static void count_finding(const struct qs_record *record)
{
    struct qs_summary *summary = &reporter.summary;
    summary->findings[record->severity]++;
    hasten_summary();
    uint64_t i = 0;
    while (i < summary->site_count && summary->sites[i].site != record->site)
        i++;
    if (record->severity != QS_NOTE && i == summary->site_count && i < QS_MAX_LISTED_SITES)
        summary->sites[summary->site_count++].site = record->site;
}

static void report(const struct qs_record *record)
{
    struct qs_line line = QS_LINE(buffer);
    qs_finding_json(record, &line);
    qs_log_append(&line);
    if (record->follows)
        return;
    count_finding(record);
    uint32_t zone = record->severity == QS_NOTE && record->spot.zone != QS_IN_LIVE
                        ? 1U << record->spot.zone
                        : 0;
    if (reporter.noted_zones & zone)
        return;
    reporter.noted_zones |= zone;
    line = QS_LINE(buffer);
    qs_finding_text(record, &line);
    qs_write_text(&line);
}

static void log_measure(const struct qs_record *record)
{
    struct qs_line line = QS_LINE(buffer);
    qs_measure_json(record, &line);
    qs_log_append(&line);
}

static void hold(const struct qs_record *record)
{
    if (reporter.held_count < MAX_HELD)
        reporter.held[reporter.held_count++] = *record;
    else
        reporter.not_held++;
}

static void release_held(bool at_exit)
{
    int kept = 0;
    for (int i = 0; i < reporter.held_count; i++) {
        struct qs_record *record = &reporter.held[i];
        enum qs_quantized what = qs_loading_verdict(record->loading, at_exit);
        if (what == QS_NOT_KNOWN_YET) {
            reporter.held[kept++] = *record;
        } else if (what == QS_A_WEIGHT) {
            record->spot.label.role =
                qs_is_scale(record->spot.label.role) ? QS_WEIGHT_SCALE : QS_WEIGHT;
            record->is_constant = true;
            record->was_clean = false;
            report(record);
        }
    }
    reporter.held_count = kept;
}

/* A check in trap mode stops once its records are taken, so they are marked as taken last. */
static void drain(struct qs_mailbox *mailbox)
{
    uint32_t number = mailbox->taken;
    bool traps = false;
    for (;; number++) {
        const struct qs_record *record = &mailbox->records[number % QS_MAILBOX_RECORDS];
        if (__atomic_load_n(&record->sequence, __ATOMIC_ACQUIRE) != number + 1)
            break;
        (qs_is_measure(record) ? log_measure : record->loading ? hold : report)(record);
        traps |= record->traps;
    }
    if (traps && !reporter.finished) {
        qs_say("trap mode: stopping at this error.");
        write_last_summary();
    }
    if (number != mailbox->taken)
        __atomic_store_n(&mailbox->taken, number, __ATOMIC_RELEASE);
}

static void drain_all(bool at_exit)
{
    release_held(false);
    for (int i = 0; i < reporter.mailbox_count; i++)
        drain(reporter.mailboxes[i]);
    release_held(at_exit);
}

void qs_reporter_flush(void)
{
    pthread_mutex_lock(&lock);
    drain_all(false);
    if (qs_control_poll())
        hasten_summary();
    if (qs_options.log && !reporter.finished && now_ms() >= reporter.summary_due_ms)
        log_summary(false);
    pthread_mutex_unlock(&lock);
}

static void *poll_forever(void *unused)
{
    for (;;) {
        nanosleep(&(struct timespec){.tv_nsec = POLL_MS * 1000000L}, NULL);
        qs_reporter_flush();
    }
    return unused;
}

static void start_thread(void)
{
    /* The thread inherits this mask, so the host's signals never land on it. */
    sigset_t all, saved;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, poll_forever, NULL);
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (error) {
        qs_process_stop_checking("starting the reporter thread", error);
        return;
    }
    pthread_setname_np(thread, "quantsan");
    pthread_detach(thread);
}

static void announce(void)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    const char *path = qs_options.log ? qs_log_create(qs_options.log, host) : NULL;
    const char *level = qs_level_names[qs_options.level];
    qs_say("version %s is checking pid %d on %s: level %s%s%s%s", QS_VERSION, getpid(), host, level,
           qs_options.trap ? ", trap mode" : "", path ? ", log " : "", path ? path : "");

    struct qs_line line = QS_LINE(buffer);
    qs_put(&line,
           "{\"type\": \"start\", \"schema\": 1, \"version\": \"%s\", \"pid\": %d, "
           "\"level\": \"%s\", \"trap\": %s, \"host\": ",
           QS_VERSION, getpid(), level, qs_options.trap ? "true" : "false");
    qs_put_json_string(&line, host);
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
        start_thread();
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
}
