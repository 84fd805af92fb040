/* Groups logs by their run. A job may be several runs, as when each host has its own, so those that
 * ran at one time and complete one another's ranks count as one. */
#include "cli/merge/logs.h"

#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/run_id.h"

/* The tolerated difference between two hosts' clocks, and between a clock and the stamps on files.
 */
enum { CLOCK_SKEW_S = 5, STAMP_LAG_S = 1 };

struct run {
    const char *id; /* empty for logs that have none */
    double start, end;
    json_int_t world_size;
    json_t *hosts, *ranks, *logs; /* sets, and the outlines by file */
    bool is_kept;
};

struct folder {
    QS_LIST(struct run) runs;
    json_t *numbers; /* of the runs, by id */
};

static void add_log(struct folder *folder, const char *path, json_t *outline)
{
    const char *id = qs_text_of(outline, "run_id");
    if (!folder->runs.at || !json_object_get(folder->numbers, id)) {
        qs_set_number(folder->numbers, id, folder->runs.count);
        struct run run = {id, INFINITY, 0, 0, json_object(), json_object(), json_object(), false};
        QS_APPEND(folder->runs, run);
    }
    struct run *run = &folder->runs.at[qs_id_of(folder->numbers, id)];
    bool is_running = qs_field_is(outline, "state", "running");
    run->start = fmin(run->start, qs_number_of(outline, "time"));
    run->end = fmax(run->end, is_running ? INFINITY : qs_number_of(outline, "last_time"));
    if (qs_count_of(outline, "world_size"))
        run->world_size = qs_count_of(outline, "world_size");
    json_object_set(run->hosts, qs_text_of(outline, "host"), json_null());
    char rank[24];
    snprintf(rank, sizeof rank, "%lld", qs_id_of(outline, "rank"));
    if (qs_id_of(outline, "rank") != QS_NONE)
        json_object_set(run->ranks, rank, json_null());
    json_object_set_nocheck(run->logs, path, outline);
}

static bool completes(const struct run *job, const struct run *run)
{
    bool shares_host = qs_share_a_key(run->hosts, job->hosts);
    double skew = shares_host ? 0 : CLOCK_SKEW_S;
    bool have_ranks = json_object_size(job->ranks) && json_object_size(run->ranks);
    return *job->id && *run->id && run->start <= job->end + skew && job->start <= run->end + skew &&
           !qs_share_a_key(run->ranks, job->ranks) && (have_ranks || !shares_host) &&
           (!job->world_size || !run->world_size || job->world_size == run->world_size);
}

static void join(struct run *job, struct run *run)
{
    run->is_kept = true;
    job->start = fmin(job->start, run->start);
    job->end = fmax(job->end, run->end);
    job->world_size = run->world_size ? run->world_size : job->world_size;
    json_object_update(job->hosts, run->hosts);
    json_object_update(job->ranks, run->ranks);
}

static int latest_first(const void *left, const void *right)
{
    const struct run *a = left, *b = right;
    return a->start != b->start ? (a->start < b->start) - (a->start > b->start)
                                : strcmp(b->id, a->id);
}

/* Marks the runs to keep, and returns when they began. */
static double pick(struct folder *folder, const char *id)
{
    struct run *runs = folder->runs.at, *end = runs + folder->runs.count, *job = runs;
    if (!runs)
        return 0;
    qsort(runs, folder->runs.count, sizeof *runs, latest_first);
    while (id && job < end && strcmp(job->id, id) != 0)
        job++;
    if (job == end)
        return INFINITY;
    job->is_kept = true;
    for (struct run *run = runs; run < end; run++)
        if (!run->is_kept && completes(job, run))
            join(job, run);
    return *job->id ? job->start : 0;
}

static bool is_named_as_a_log(const char *path)
{
    return strncmp(basename(path), "quantsan-", strlen("quantsan-")) == 0;
}

/* For a log with no whole start line, which cannot say whose it is. */
static bool is_older(const char *path, double since)
{
    struct stat file;
    return stat(path, &file) == 0 && (double)file.st_mtime + STAMP_LAG_S < floor(since);
}

static void keep_in_folder(json_t *files, json_t *outlines, const char *id, json_t *left_out)
{
    struct folder folder = {.numbers = json_object()};
    QS_FOR_MEMBERS (outlines, path, outline)
        if (json_is_object(outline))
            add_log(&folder, path, outline);
    double since = pick(&folder, id);
    QS_FOR_MEMBERS (outlines, path, outline)
        if (!json_is_object(outline) && is_named_as_a_log(path) && is_older(path, since))
            json_object_del(files, path);
    for (int i = 0; i < folder.runs.count; i++) {
        struct run *run = &folder.runs.at[i];
        if (!run->is_kept) {
            QS_FOR_MEMBERS (run->logs, path, outline)
                json_object_del(files, path);
            json_array_append_new(left_out,
                                  json_pack("{ss sf sI}", "run_id", run->id, "time", run->start,
                                            "logs", (json_int_t)json_object_size(run->logs)));
        }
        json_decref(run->hosts);
        json_decref(run->ranks);
        json_decref(run->logs);
    }
    free(folder.runs.at);
    json_decref(folder.numbers);
}

json_t *qs_keep_one_run(json_t *files, char *const *paths, const char *id)
{
    json_auto_t *named = json_object(), *folders = json_object();
    json_t *left_out = json_array();
    for (; *paths; paths++)
        json_object_set_nocheck(named, *paths, json_null());
    QS_FOR_MEMBERS (files, path, value) {
        if (json_object_get(named, path) || (id && strcasecmp(id, QS_ALL_RUNS) == 0))
            continue;
        QS_AUTO char *folder = qs_escaped(path);
        *basename(folder) = '\0';
        json_t *outline = qs_outline_log(path);
        json_object_set_new_nocheck(qs_member(folders, folder, json_object), path,
                                    outline ? outline : json_null());
    }
    QS_FOR_MEMBERS (folders, path, value)
        keep_in_folder(files, value, id, left_out);
    return left_out;
}

/* A launcher such as mpirun may pass the log's folder on to other hosts, but not the run's id. */
static bool is_remote_worker(const json_t *outline, double since)
{
    const char *id = qs_text_of(outline, "run_id");
    return !qs_is_on_this_host(outline) && qs_number_of(outline, "time") + CLOCK_SKEW_S >= since &&
           strncmp(id, QS_COMMAND_RUN_PREFIX, strlen(QS_COMMAND_RUN_PREFIX)) != 0;
}

void qs_keep_own_run(json_t *files, const char *id, double since)
{
    QS_FOR_MEMBERS (files, path, size) {
        json_auto_t *outline = is_named_as_a_log(path) ? qs_outline_log(path) : NULL;
        bool is_own = outline
                          ? qs_field_is(outline, "run_id", id) || is_remote_worker(outline, since)
                          : is_named_as_a_log(path) && !is_older(path, since);
        if (!is_own)
            json_object_del(files, path);
    }
}
