/* Names processes: by rank where they have one, with consecutive ranks as ranges. */
#include "cli/merge/ranks.h"

#include <stdlib.h>

#include "cli/merge/model.h"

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

json_t *qs_sorted_by_rank(const json_t *processes)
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
    json_t *sorted = qs_sorted_by_rank(processes), *ranks = json_array(), *process;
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
    json_t *ranks = qs_group_ranks(processes), *process;
    qs_print_ranks(name.stream, ranks);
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
