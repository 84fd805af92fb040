/* The merged summary in words: the verdict, what it rests on, and what it leaves out. */
#include <stdlib.h>

#include "cli/merge/ranks.h"
#include "cli/render/render.h"

enum { MAX_KERNELS = 16 };

static void print_count(FILE *stream, const json_t *summary, const char *lead, const char *plural)
{
    json_int_t count = qs_count_of(summary, plural);
    fprintf(stream, "%s%lld %.*s", lead, count, (int)strlen(plural) - (count == 1), plural);
}

static void add_heading(json_t *lines, const struct qs_report *report)
{
    static const char *const caveats[] = {[QS_EXIT_CLEAN] = "",
                                          [QS_EXIT_ERRORS] = "",
                                          [QS_EXIT_BAD_INPUT] = ", but SOME INPUT WAS NOT READ",
                                          [QS_EXIT_UNCHECKED] = ", but NOT SHOWN CLEAN"};
    const json_t *summary = report->summary;
    const char *unit = qs_text_of(json_array_get(report->processes, 0), "unit");
    char *who = qs_group_name(report->ranked);
    struct qs_string heading;
    FILE *stream = qs_string_open(&heading);
    fprintf(stream, "REPORT%s%s%s", *who ? " (" : "", who, *who ? ")" : "");
    print_count(stream, summary, ": ", "errors");
    if (qs_count_of(summary, "warnings"))
        print_count(stream, summary, ", ", "warnings");
    if (qs_count_of(summary, "notes"))
        print_count(stream, summary, ", ", "notes");
    fprintf(stream, "%s; %s checked: %lld, unchecked: %lld", caveats[report->status],
            *unit ? unit : "calls", qs_count_of(summary, "checked"),
            qs_count_of(summary, "unchecked"));
    qs_add_words(lines, "%s", qs_string_close(&heading));
    free(heading.text);
    free(who);
}

static void add_op(json_t *lines, const json_t *op)
{
    struct qs_string text;
    FILE *stream = qs_string_open(&text);
    fprintf(stream, "%s %s: %lld checked", qs_text_of(op, "kind"), qs_text_of(op, "op"),
            qs_count_of(op, "checked"));
    const char *reason;
    json_t *count;
    json_object_foreach (json_object_get(op, "reasons"), reason, count)
        fprintf(stream, ", %lld unchecked (%s)", json_integer_value(count),
                qs_meaning_of_reason(reason));
    qs_add_words(lines, "%s", qs_string_close(&text));
    free(text.text);
}

static int by_share(const void *left, const void *right)
{
    const json_t *a = *(json_t *const *)left, *b = *(json_t *const *)right;
    double share = qs_number_of(a, "share"), other = qs_number_of(b, "share");
    if (share != other)
        return share > other ? -1 : 1;
    return strcmp(qs_text_of(a, "kernel"), qs_text_of(b, "kernel"));
}

/* A library that compiles a kernel for each shape has hundreds. */
static void add_kernels(json_t *lines, const json_t *kernels)
{
    size_t count = json_array_size(kernels);
    json_t **sorted = qs_need(calloc(count + 1, sizeof(json_t *)));
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(kernels, i);
    qsort(sorted, count, sizeof(json_t *), by_share);
    for (size_t i = 0; i < count && i < MAX_KERNELS; i++)
        qs_add_words(lines, "%s kernel %s: %lld runs, up to %.1f%%",
                     qs_flag_of(sorted[i], "partly") ? "Partly checked" : "Unchecked",
                     qs_text_of(sorted[i], "kernel"), qs_count_of(sorted[i], "runs"),
                     100 * qs_number_of(sorted[i], "share"));
    if (count > MAX_KERNELS)
        qs_add_words(lines, "And %zu more, which `quantsan report --json` lists.",
                     count - MAX_KERNELS);
    free(sorted);
}

static void add_coverage(json_t *lines, const json_t *summary)
{
    size_t i;
    json_t *entry;
    json_array_foreach (json_object_get(summary, "ops"), i, entry)
        add_op(lines, entry);
    char *kinds = qs_plain_value(json_object_get(summary, "never_checked"));
    if (json_array_size(json_object_get(summary, "never_checked")))
        qs_add_words(lines, "No call of these kinds was checked: %.*s.", (int)strlen(kinds) - 2,
                     kinds + 1);
    free(kinds);
    if (qs_count_of(summary, "kernel_runs"))
        qs_add_words(lines,
                     "Of %lld kernel runs, low-precision ones with no check took up to %.1f%% of a "
                     "rank's GPU time.",
                     qs_count_of(summary, "kernel_runs"),
                     100 * qs_number_of(summary, "unchecked_share"));
    add_kernels(lines, json_object_get(summary, "kernels"));
    if (*qs_text_of(summary, "coverage") && !qs_field_is(summary, "coverage", "on"))
        qs_add_words(lines, "Unchecked kernels could not be listed (CUPTI: %s).",
                     qs_text_of(summary, "coverage"));
}

static void add_counted_apart(json_t *lines, const json_t *summary)
{
    static const struct {
        const char *field, *meaning;
    } counts[] = {{"repeats", "Times that a fault was seen again"},
                  {"unarmed", "Op runs with non-finite values while not armed"},
                  {"ungraded", "Op runs with non-finite values in rows not known to be live"}};
    size_t i;
    for (i = 0; i < sizeof counts / sizeof *counts; i++)
        if (qs_count_of(summary, counts[i].field))
            qs_add_words(lines, "%s: %lld.", counts[i].meaning,
                         qs_count_of(summary, counts[i].field));
    json_t *entry;
    json_array_foreach (json_object_get(summary, "suppressions"), i, entry) {
        json_int_t hits = qs_count_of(entry, "hits");
        qs_add_words(lines, "Suppression at line %lld, `%s`: %lld hit%s",
                     qs_count_of(entry, "line"), qs_text_of(entry, "entry"), hits,
                     hits == 0   ? "s, so it is unused"
                     : hits == 1 ? ""
                                 : "s");
    }
}

static void add_accepted_gaps(json_t *lines, const json_t *summary)
{
    size_t i;
    json_t *gap;
    json_array_foreach (json_object_get(summary, "gaps"), i, gap)
        if (qs_id_of(gap, "line") != QS_NONE)
            qs_add_words(lines, "A gap was accepted by line %lld: %s went unchecked, since %s.",
                         qs_id_of(gap, "line"), qs_text_of(gap, "op"),
                         qs_meaning_of_reason(qs_text_of(gap, "reason")));
}

static void add_other_runs(json_t *lines, const struct qs_report *report)
{
    enum { MAX_NAMED = 3 };
    size_t count = json_array_size(report->other_runs);
    if (count)
        qs_add_words(lines,
                     "This is %s. Other runs whose logs are left out: %zu. `--run ID` reads one, "
                     "and `--run all` all.",
                     report->has_latest_run ? "the latest run" : "the run that was asked for",
                     count);
    for (size_t i = 0; i < count && i < MAX_NAMED; i++) {
        const json_t *run = json_array_get(report->other_runs, i);
        qs_add_words(lines, "Left out: %s, begun at %s.",
                     *qs_text_of(run, "run_id") ? qs_text_of(run, "run_id") : "logs with no run id",
                     qs_date_of(qs_number_of(run, "time")).text);
    }
}

json_t *qs_word_summary(const struct qs_report *report)
{
    json_t *lines = json_array(), *problem;
    add_heading(lines, report);
    add_coverage(lines, report->summary);
    add_counted_apart(lines, report->summary);
    add_accepted_gaps(lines, report->summary);
    add_other_runs(lines, report);
    size_t i;
    json_array_foreach (report->problems, i, problem)
        if (qs_id_of(problem, "status") != QS_EXIT_BAD_INPUT)
            json_array_append(lines, json_object_get(problem, "text"));
    return lines;
}
