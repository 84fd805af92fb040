/* Who reported: names for processes, and which ranks are missing, dead or blind. */
#include "merge/ranks.h"

#include <stdlib.h>

#include "merge/model.h"

enum { MAX_NAMED = 8 };

char *qs_process_name(const json_t *process)
{
    json_int_t rank = qs_id_of(process, "rank"), pid = qs_id_of(process, "pid");
    if (pid == QS_NONE)
        return qs_sprintf("%s", qs_text_of(process, "file"));
    if (rank == QS_NONE)
        return qs_sprintf("pid %lld on %s", pid, qs_text_of(process, "host"));
    return qs_sprintf("rank %lld (pid %lld on %s)", rank, pid, qs_text_of(process, "host"));
}

struct ranked {
    unsigned long long rank; /* none comes last */
    size_t number;
};

static int by_rank(const void *left, const void *right)
{
    const struct ranked *a = left, *b = right;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

static json_t *sorted_by_rank(const json_t *processes)
{
    size_t count = json_array_size(processes);
    struct ranked *order = qs_need(calloc(count + 1, sizeof *order));
    for (size_t i = 0; i < count; i++)
        order[i] = (struct ranked){qs_id_of(json_array_get(processes, i), "rank"), i};
    qsort(order, count, sizeof *order, by_rank);
    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(sorted, json_array_get(processes, order[i].number));
    free(order);
    return sorted;
}

json_t *qs_group_ranks(const json_t *processes)
{
    json_t *sorted = sorted_by_rank(processes), *ranks = json_array(), *process;
    json_int_t last = QS_NONE;
    size_t i;
    json_array_foreach (sorted, i, process) {
        if (qs_id_of(process, "rank") > last) {
            last = qs_id_of(process, "rank");
            json_array_append_new(ranks, json_integer(last));
        }
    }
    json_decref(sorted);
    return ranks;
}

static void print_ranks(FILE *stream, const json_t *ranks)
{
    size_t count = json_array_size(ranks);
    for (size_t i = 0, end; i < count; i = end) {
        json_int_t first = json_integer_value(json_array_get(ranks, i)), last = first;
        for (end = i + 1; json_integer_value(json_array_get(ranks, end)) == last + 1; end++)
            last++;
        fprintf(stream, "%s%lld", i ? ", " : count == 1 ? "rank " : "ranks ", first);
        if (last > first)
            fprintf(stream, "-%lld", last);
    }
}

char *qs_group_name(const json_t *processes)
{
    struct qs_string name;
    qs_string_open(&name);
    json_t *ranks = qs_group_ranks(processes), *process;
    print_ranks(name.stream, ranks);
    size_t i, unranked = 0;
    json_array_foreach (processes, i, process) {
        if (qs_id_of(process, "rank") != QS_NONE || qs_id_of(process, "pid") == QS_NONE ||
            unranked++ >= MAX_NAMED)
            continue;
        fprintf(name.stream, "%spid %lld on %s", ftell(name.stream) ? ", " : "",
                qs_id_of(process, "pid"), qs_text_of(process, "host"));
    }
    if (unranked > MAX_NAMED)
        fprintf(name.stream, " and %zu more", unranked - MAX_NAMED);
    json_decref(ranks);
    return qs_string_close(&name);
}

/* With no world size, or one that spans other folders too, only gaps can be named. */
static void find_missing_ranks(struct qs_report *report)
{
    json_t *present = qs_group_ranks(report->ranked), *missing = json_array(), *item;
    json_int_t world = 0;
    size_t i, count = json_array_size(present);
    json_array_foreach (report->ranked, i, item)
        world = qs_id_of(item, "world_size") > world ? qs_id_of(item, "world_size") : world;
    if (report->expected_ranks && report->expected_ranks != world)
        world = 0;

    json_int_t next = world ? 0 : json_integer_value(json_array_get(present, 0));
    for (i = 0; count && i <= count && (world || !report->expected_ranks); i++) {
        json_int_t rank = i < count ? json_integer_value(json_array_get(present, i)) : world;
        for (; next < rank; next++)
            json_array_append_new(missing, json_integer(next));
        next = rank + 1;
    }
    json_int_t reported = (json_int_t)(count ? count : json_array_size(report->ranked));
    if (json_array_size(missing)) {
        struct qs_string names;
        print_ranks(qs_string_open(&names), missing);
        qs_add_problem(report, QS_EXIT_UNCHECKED,
                       "MISSING: no log from %s. Check that the variables reach every worker, and "
                       "that every host's logs are here.",
                       qs_string_close(&names));
        free(names.text);
    } else if (reported < report->expected_ranks) {
        qs_add_problem(report, QS_EXIT_UNCHECKED, "MISSING: only %lld of %lld ranks left a log.",
                       reported, report->expected_ranks);
    }
    json_object_set_new(report->summary, "missing_ranks", missing);
    json_decref(present);
}

static const struct trouble {
    const char *field, *value; /* a null value stands for true, or a count above 0 */
    const char *title, *meaning;
} troubles[] = {
    {"state", "died", "DIED", "ended with no last summary, so the record is incomplete."},
    {"state", "unfinished", "INCOMPLETE",
     "left no last summary: dead, or running on another host."},
    {"idle", NULL, "UNCHECKED", "had no call checked."},
    {"never_armed", NULL, "NEVER ARMED",
     "reported no faults in activations. Serve a request, or use --arm now."},
    {"stopped", NULL, "STOPPED", "gave up checking after a failure inside quantsan."},
    {"dropped", NULL, "INCOMPLETE", "had no room to record some findings."},
};

static void find_trouble(struct qs_report *report, const struct trouble *trouble)
{
    json_t *group = json_array(), *process;
    size_t i;
    json_array_foreach (report->ranked, i, process)
        if (trouble->value
                ? qs_field_is(process, trouble->field, trouble->value)
                : qs_flag_of(process, trouble->field) || qs_count_of(process, trouble->field))
            json_array_append(group, process);
    char *names = json_array_size(group) == 1 ? qs_process_name(json_array_get(group, 0))
                                              : qs_group_name(group);
    if (*names)
        qs_add_problem(report, QS_EXIT_UNCHECKED, "%s: %s %s", trouble->title, names,
                       trouble->meaning);
    free(names);
    json_decref(group);
}

/* A launcher or a helper may check nothing, and so never arm. A whole rank may not. */
static void find_idle_ranks(struct qs_report *report)
{
    json_t *process;
    for (size_t i = 0, end; (process = json_array_get(report->ranked, i)); i = end) {
        json_int_t rank = qs_id_of(process, "rank");
        bool checked = false;
        json_t *other;
        for (end = i;
             (other = json_array_get(report->ranked, end)) && qs_id_of(other, "rank") == rank;
             end++) {
            checked |= qs_count_of(other, "checked") > 0;
            if (!qs_count_of(other, "checked"))
                json_object_del(other, "never_armed");
        }
        if (!checked && rank != QS_NONE && qs_id_of(process, "checked") == 0 &&
            qs_count_of(report->summary, "checked"))
            json_object_set(process, "idle", json_true());
    }
}

void qs_review_ranks(struct qs_report *report)
{
    report->ranked = sorted_by_rank(report->processes);
    if (!json_array_size(report->ranked))
        qs_add_problem(report, QS_EXIT_UNCHECKED,
                       "NOTHING WAS CHECKED: no process left a log. Either none reached a hooked "
                       "library, or LD_PRELOAD did not reach the workers.");
    else if (!qs_count_of(report->summary, "checked") && !report->faults.count)
        qs_add_problem(report, QS_EXIT_UNCHECKED, "NOTHING WAS CHECKED.");
    find_missing_ranks(report);
    find_idle_ranks(report);
    for (size_t i = 0; i < sizeof troubles / sizeof *troubles; i++)
        find_trouble(report, &troubles[i]);
    if (!report->is_live)
        find_trouble(report,
                     &(struct trouble){"state", "running", "RUNNING", "may have more to report."});
}
