/* The merged summary in words: the verdict, what it rests on, and what it leaves out. */
#include <stdlib.h>

#include "cli/merge/ranks.h"
#include "cli/render/render.h"
#include "core/log/summary_lines.h"

enum { MAX_KERNELS = 16 };

static void add_heading(json_t *lines, const struct qs_report *report)
{
    static const char *const caveats[] = {[QS_EXIT_CLEAN] = "",
                                          [QS_EXIT_ERRORS] = "",
                                          [QS_EXIT_BAD_INPUT] = ", but SOME INPUT WAS NOT READ",
                                          [QS_EXIT_UNCHECKED] = ", but NOT SHOWN CLEAN"};
    const json_t *summary = report->summary;
    const char *unit = qs_text_of(json_array_get(report->processes, 0), "unit");
    QS_AUTO char *who = qs_group_name(report->ranked);
    struct qs_line text = qs_scratch_line();
    qs_put(&text, "REPORT%s", *who ? " (" : "");
    qs_put_text(&text, who);
    qs_put_plural(&text, *who ? "): " : ": ", qs_count_of(summary, "errors"), "error");
    if (qs_count_of(summary, "warnings"))
        qs_put_plural(&text, ", ", qs_count_of(summary, "warnings"), "warning");
    if (qs_count_of(summary, "notes"))
        qs_put_plural(&text, ", ", qs_count_of(summary, "notes"), "note");
    qs_put(&text, "%s", caveats[report->status]);
    qs_put_checked_totals(&text, *unit ? unit : "calls", qs_count_of(summary, "checked"),
                          qs_count_of(summary, "unchecked"));
    qs_add_lines(lines, text.text);
}

static void add_op(json_t *lines, const json_t *op)
{
    json_t *by_reason = json_object_get(op, "reasons");
    QS_AUTO struct qs_unchecked_calls *reasons =
        qs_need(calloc(json_object_size(by_reason) + 1, sizeof *reasons));
    struct qs_op_totals totals = {qs_text_of(op, "kind"), qs_text_of(op, "op"),
                                  qs_count_of(op, "checked"), reasons, 0};
    QS_FOR_MEMBERS (by_reason, reason, count)
        reasons[totals.reason_count++] = (struct qs_unchecked_calls){
            qs_meaning_of_reason(reason), qs_count_of(by_reason, reason)};
    struct qs_line text = qs_scratch_line();
    qs_put_op_totals(&text, &totals);
    qs_add_lines(lines, text.text);
}

static void put_never_checked(struct qs_line *text, const json_t *kinds)
{
    size_t count = json_array_size(kinds);
    QS_AUTO const char **names = qs_need(calloc(count + 1, sizeof *names));
    for (size_t i = 0; i < count; i++)
        names[i] = json_string_value(json_array_get(kinds, i));
    qs_put_never_checked(text, names, (int)count);
}

static int by_share(const void *left, const void *right, void *kernels)
{
    const json_t *a = json_array_get(kernels, *(const int *)left);
    const json_t *b = json_array_get(kernels, *(const int *)right);
    double share = qs_number_of(a, "share"), other = qs_number_of(b, "share");
    if (share != other)
        return share > other ? -1 : 1;
    return strcmp(qs_text_of(a, "kernel"), qs_text_of(b, "kernel"));
}

/* A library that compiles a kernel for each shape has hundreds. */
static void add_kernels(json_t *lines, const json_t *kernels)
{
    size_t count = json_array_size(kernels);
    QS_AUTO int *sorted = qs_sorted_numbers(count, by_share, kernels);
    for (size_t i = 0; i < count && i < MAX_KERNELS; i++) {
        const json_t *kernel = json_array_get(kernels, sorted[i]);
        qs_add_words(lines, "%s kernel %s: %lld runs, up to %.1f%%",
                     qs_flag_of(kernel, "partly") ? "Partly checked" : "Unchecked",
                     qs_text_of(kernel, "kernel"), qs_count_of(kernel, "runs"),
                     100 * qs_number_of(kernel, "share"));
    }
    if (count > MAX_KERNELS)
        qs_add_words(lines, "And %zu more, which `quantsan report --json` lists.",
                     count - MAX_KERNELS);
}

static void add_coverage(json_t *lines, const json_t *summary)
{
    QS_FOR_ITEMS (json_object_get(summary, "ops"), i, entry)
        add_op(lines, entry);
    struct qs_line text = qs_scratch_line();
    put_never_checked(&text, json_object_get(summary, "never_checked"));
    QS_FOR_ITEMS (json_object_get(summary, "checks"), i, entry)
        qs_put_skipped_check(&text, qs_text_of(entry, "check"), qs_count_of(entry, "planned"),
                             qs_count_of(entry, "skipped"));
    qs_add_lines(lines, text.text);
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
    if (qs_count_of(summary, "repeats"))
        qs_add_words(lines, "Times that a fault was seen again: %lld.",
                     qs_count_of(summary, "repeats"));
    struct qs_line text = qs_scratch_line();
    qs_put_counted_apart(&text, qs_count_of(summary, "unarmed"), qs_count_of(summary, "ungraded"));
    QS_FOR_ITEMS (json_object_get(summary, "suppressions"), i, entry)
        qs_put_suppression_hits(&text, qs_count_of(entry, "line"), qs_text_of(entry, "entry"),
                                qs_count_of(entry, "hits"));
    qs_add_lines(lines, text.text);
}

static void add_accepted_gaps(json_t *lines, const json_t *summary)
{
    QS_FOR_ITEMS (json_object_get(summary, "gaps"), i, gap)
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
    json_t *lines = json_array();
    add_heading(lines, report);
    add_coverage(lines, report->summary);
    add_counted_apart(lines, report->summary);
    add_accepted_gaps(lines, report->summary);
    add_other_runs(lines, report);
    QS_FOR_ITEMS (report->problems, i, problem)
        if (qs_id_of(problem, "status") != QS_EXIT_BAD_INPUT)
            json_array_append(lines, json_object_get(problem, "text"));
    return lines;
}
