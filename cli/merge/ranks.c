/* Names processes: by rank where they have one, with consecutive ranks as ranges. */
#include "cli/merge/ranks.h"

#include "cli/merge/report.h"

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

/* The ranks are compared as unsigned, which puts QS_NONE last. */
static int by_rank(const void *left, const void *right, void *processes)
{
    int a = *(const int *)left, b = *(const int *)right;
    uint64_t rank = qs_id_of(json_array_get(processes, a), "rank");
    uint64_t other = qs_id_of(json_array_get(processes, b), "rank");
    return rank == other ? a - b : rank < other ? -1 : 1;
}

json_t *qs_sorted_by_rank(const json_t *processes)
{
    size_t count = json_array_size(processes);
    QS_AUTO int *order = qs_sorted_numbers(count, by_rank, processes);
    json_t *sorted = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append(sorted, json_array_get(processes, order[i]));
    return sorted;
}

json_t *qs_group_ranks(const json_t *processes)
{
    json_auto_t *sorted = qs_sorted_by_rank(processes);
    json_t *ranks = json_array();
    json_int_t last = QS_NONE;
    QS_FOR_ITEMS (sorted, i, process) {
        if (qs_id_of(process, "rank") > last) {
            last = qs_id_of(process, "rank");
            json_array_append_new(ranks, json_integer(last));
        }
    }
    return ranks;
}

void qs_print_ranks(FILE *stream, const json_t *ranks)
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
    json_auto_t *ranks = qs_group_ranks(processes);
    qs_print_ranks(name.stream, ranks);
    size_t unranked = 0;
    QS_FOR_ITEMS (processes, i, process) {
        if (qs_id_of(process, "rank") != QS_NONE || qs_id_of(process, "pid") == QS_NONE ||
            unranked++ >= MAX_NAMED)
            continue;
        fprintf(name.stream, "%spid %lld on %s", ftell(name.stream) ? ", " : "",
                qs_id_of(process, "pid"), qs_text_of(process, "host"));
    }
    if (unranked > MAX_NAMED)
        fprintf(name.stream, " and %zu more", unranked - MAX_NAMED);
    return qs_string_close(&name);
}
