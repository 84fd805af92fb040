/* A job may start at some point, and must end before the first op that may write what it reads.
 * Jobs stay in the order of their calls, so a schedule only has to cut their sequence into
 * launches. The cheapest cut is found by dynamic programming. */
#include "core/schedule/schedule.h"

#include <stdlib.h>

/* A job is joined after at most this many ops, which keeps the search linear. */
enum { LONGEST_DELAY = 24 };

struct job {
    int op;
    bool opens;
    int start, join; /* the earliest and the latest */
    float traffic;   /* the time that its activations take to come from memory */
    float latency;
    /* Of the cheapest schedule that ends with this job: its cost, its last launch, and that
     * launch's end. */
    float cost, end;
    int first_in_launch;
};

struct search {
    const struct qs_schedule *schedule;
    struct job *jobs;
    int count;
    float *times; /* of the points */
};

static struct qs_checks_of_op *checks_of(const struct search *search, const struct job *job)
{
    return search->schedule->ops[job->op]->checks;
}

/* The point in front of the first op from `from` on that may write any of the ranges. */
static int first_write(const struct qs_schedule *schedule, int from, const struct qs_ranges *ranges)
{
    int at = from;
    while (at < schedule->op_count && at < from + LONGEST_DELAY &&
           !qs_ranges_overlap(&schedule->ops[at]->writes, ranges))
        at++;
    return at;
}

static void add_job(struct search *search, int op, bool opens)
{
    const struct qs_checks_of_op *checks = search->schedule->ops[op]->checks;
    const struct qs_plan *plan = &checks->plan;
    const struct qs_job_header *header = &plan->job.header;
    /* Behind the op, its whole weight is read while the recomputation waits for its loads. */
    bool reads_weight =
        header->is_deep && header->weights && !header->sampled && plan->closes && !plan->in_front;
    bool waits = !opens || header->column.inputs || reads_weight;
    struct job job = {op, opens, .start = op + waits};
    job.join = first_write(search->schedule, op + 1,
                           opens ? &checks->reads.pre_op : &checks->reads.post_op);
    job.latency = qs_job_latency(header, opens);
    job.traffic = qs_time_to_read_activations(&plan->job, opens);
    if (opens ? plan->in_front : job.traffic > QS_LONGEST_DEFERRED_SCAN)
        job.join = job.start;
    else if (search->schedule->is_fixed)
        job.join = op + 1;
    search->jobs[search->count++] = job;
}

static void list_jobs(struct search *search)
{
    const struct qs_schedule *schedule = search->schedule;
    for (int op = 0; op < schedule->op_count; op++) {
        const struct qs_checks_of_op *checks = schedule->ops[op]->checks;
        search->times[op + 1] =
            search->times[op] + (schedule->may_fork ? schedule->ops[op]->hides : 0);
        if (checks)
            add_job(search, op, true);
        if (checks && checks->plan.closes)
            add_job(search, op, false);
    }
    for (struct job *job = search->jobs + search->count - 1; job > search->jobs; job--)
        job[-1].join = job->join < job[-1].join ? job->join : job[-1].join;
}

/* Before its turn, a worker reads its site's state and the scale that the queries were given. So no
 * job in front of it in its launch may change those. The coordinator follows a single pass. */
static bool may_share_launch(const struct search *search, int first, int last)
{
    const struct job *jobs = search->jobs;
    const struct qs_job_header *earlier = &checks_of(search, &jobs[first])->plan.job.header;
    for (int i = first + 1; i <= last; i++) {
        const struct qs_job_header *later = &checks_of(search, &jobs[i])->plan.job.header;
        if (jobs[i].op != jobs[first].op &&
            (later->site == earlier->site || later->pass != earlier->pass ||
             later->scratch != earlier->scratch ||
             (jobs[first].opens && qs_keeps_query_scale(earlier) && later->kv.query.tensors[0])))
            return false;
    }
    return true;
}

/* The two jobs of a call become one where they share a launch. */
static bool joins_next(const struct job *job, const struct job *last)
{
    return job < last && job[1].op == job->op;
}

/* What a launch of these jobs adds to the graph's time: its edges, the part of it that no op hides,
 * and the activations that have left L2 by the time it starts. */
static float cost_of_launch(const struct search *search, int first, int last, float *end)
{
    const struct job *jobs = search->jobs;
    float start = search->times[jobs[last].start], cost = QS_FORK_AND_JOIN;
    if (first && jobs[first - 1].end > start)
        start = jobs[first - 1].end;
    *end = start + QS_LAUNCH_LATENCY + (jobs[first].op != jobs[last].op ? QS_SEVERAL_CALLS : 0);
    for (const struct job *job = &jobs[first]; job <= &jobs[last]; job++) {
        float waited = (start - search->times[job->start]) / QS_L2_LIFETIME;
        cost += job->traffic * (waited < 1 ? waited : 1);
        *end += job->traffic;
        if (job == &jobs[first] || !joins_next(job - 1, &jobs[last]))
            *end += job->latency;
    }
    for (int op = jobs[last].start + 1; op < jobs[first].join && search->times[op] < *end; op++)
        if (search->schedule->ops[op]->kind == QS_OP_ATTENTION)
            cost += QS_LATE_FOR_ATTENTION;
    float deadline = search->times[jobs[first].join];
    cost += *end > deadline ? *end - deadline : 0;
    *end = *end < deadline ? *end : deadline;
    return cost;
}

static void choose_last_launch(struct search *search, int last)
{
    struct job *jobs = search->jobs;
    uint32_t bytes = sizeof(struct qs_job_list);
    for (int first = last, calls = 0; first >= 0 && jobs[first].join >= jobs[last].start; first--) {
        if (!joins_next(&jobs[first], &jobs[last])) {
            calls++;
            bytes += qs_job_bytes(checks_of(search, &jobs[first])->plan.operand_count);
        }
        if ((search->schedule->is_fixed && first < last) || calls > QS_MAX_JOBS ||
            bytes > QS_LONG_LIST_BYTES || !may_share_launch(search, first, last))
            return;
        float end, cost = cost_of_launch(search, first, last, &end);
        cost += first ? jobs[first - 1].cost : 0;
        if (first == last || cost < jobs[last].cost) {
            jobs[last].cost = cost;
            jobs[last].end = end;
            jobs[last].first_in_launch = first;
        }
    }
}

/* Leaves in every job the first of the launch that it is in. */
static void settle_launches(struct search *search)
{
    struct job *jobs = search->jobs;
    for (int i = search->count - 2; i >= 0; i--)
        if (jobs[i + 1].first_in_launch <= i)
            jobs[i].first_in_launch = jobs[i + 1].first_in_launch;
    for (const struct job *job = jobs; job < jobs + search->count; job++) {
        struct qs_checks_of_op *checks = checks_of(search, job);
        checks->plan.job.header.outlives_inputs =
            !job->opens && checks->reads.inputs.count &&
            jobs[job->first_in_launch].join >
                first_write(search->schedule, job->start, &checks->reads.inputs);
    }
}

/* Returns the job after the launch's last. */
static int fill_launch(const struct search *search, int first, struct qs_scheduled_launch *launch)
{
    const struct job *jobs = search->jobs;
    int end = first;
    while (end < search->count && jobs[end].first_in_launch == first)
        end++;
    launch->argument.list.count = 0;
    launch->is_last = end == search->count;
    launch->start = jobs[end - 1].start;
    launch->join = jobs[first].join;
    if (!search->schedule->may_fork) {
        int behind = jobs[end - 1].op + 1;
        launch->start = launch->join = behind < launch->join ? behind : launch->join;
    }
    /* Beside an op, a launch gets only the multiprocessors that the op leaves free. */
    uint32_t budget = search->schedule->full_grid / (launch->start < launch->join ? 2 : 1);
    for (int i = first; i < end; i++) {
        struct qs_plan *plan = &checks_of(search, &jobs[i])->plan;
        bool is_whole = joins_next(&jobs[i], &jobs[end - 1]);
        qs_list_append(&launch->argument, is_whole        ? qs_launch_once(plan, budget)
                                          : jobs[i].opens ? qs_launch_beside(plan, budget)
                                                          : qs_launch_behind(plan, budget));
        i += is_whole;
    }
    return end;
}

bool qs_schedule_checks(const struct qs_schedule *schedule)
{
    size_t points = (size_t)schedule->op_count + 1;
    struct search search = {schedule, calloc(2 * points, sizeof *search.jobs),
                            .times = calloc(points, sizeof *search.times)};
    struct qs_scheduled_launch launch = {0};
    bool is_done = search.jobs && search.times;
    if (is_done)
        list_jobs(&search);
    for (int last = 0; last < search.count; last++)
        choose_last_launch(&search, last);
    settle_launches(&search);
    for (int first = 0; is_done && first < search.count;) {
        first = fill_launch(&search, first, &launch);
        is_done = schedule->add(schedule->context, &launch);
    }
    free(search.jobs);
    free(search.times);
    return is_done;
}
