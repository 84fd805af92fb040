/* A summary as text and as JSON. */
#include "shim/report/summary.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/runtime.h"
#include "core/arming.h"
#include "core/call/ops.h"
#include "core/log/rank.h"
#include "shim/report/faults.h"
#include "shim/report/kernel_stats.h"
#include "shim/report/suppressed.h"
#include "shim/report/unchecked_kernels.h"

static const bool is_vital[QS_OP_KIND_COUNT] = {
#define QS_OP_KIND(id, name, vital) vital,
#include "core/call/op_kinds.def"
#undef QS_OP_KIND
};

enum { ALL_KINDS = -1 };

struct calls {
    uint64_t checked, unchecked;
};

static struct calls calls_of_op(const struct qs_op *op)
{
    struct calls calls = {op->calls[QS_CHECKED], 0};
    for (int why = QS_CHECKED + 1; why < QS_OUTCOME_COUNT; why++)
        calls.unchecked += op->calls[why];
    return calls;
}

static struct calls calls_of_kind(int kind)
{
    int count;
    const struct qs_op *ops = qs_coverage_ops(&count);
    struct calls total = {0, 0};
    for (int i = 0; i < count; i++) {
        if (kind != ALL_KINDS && (int)ops[i].kind != kind)
            continue;
        struct calls calls = calls_of_op(&ops[i]);
        total.checked += calls.checked;
        total.unchecked += calls.unchecked;
    }
    return total;
}

void qs_summary_count_calls(struct qs_summary *summary)
{
    struct calls calls = calls_of_kind(ALL_KINDS);
    summary->checked = calls.checked;
    summary->unchecked = calls.unchecked;
    summary->kernel_runs = qs_kernel_stats.runs;
    summary->stopped = qs_process_stopped();
    summary->armed = qs_armed();
    summary->ever_armed = qs_ever_armed();
}

/* Lists the vital kinds of which no call was checked. Returns whether there are any. */
static bool put_never_checked(struct qs_line *line, const char *lead, const char *quote)
{
    bool any = false;
    for (int kind = 0; kind < QS_OP_KIND_COUNT; kind++) {
        if (is_vital[kind] && calls_of_kind(kind).checked == 0) {
            qs_put(line, "%s%s%s%s", any ? ", " : lead, quote, qs_op_kind_names[kind], quote);
            any = true;
        }
    }
    return any;
}

static void put_op_text(const struct qs_op *op, struct calls calls, struct qs_line *line)
{
    qs_put(line, "  %s ", qs_op_kind_names[op->kind]);
    qs_put_text(line, op->name);
    qs_put(line, ": %" PRIu64 " checked", calls.checked);
    for (int why = QS_CHECKED + 1; why < QS_OUTCOME_COUNT; why++)
        if (op->calls[why])
            qs_put(line, ", %" PRIu64 " unchecked (%s)", op->calls[why], qs_outcomes[why].meaning);
    qs_put(line, "\n");
}

static void put_count(struct qs_line *line, const char *lead, uint64_t count, const char *noun)
{
    qs_put(line, "%s%" PRIu64 " %s%s", lead, count, noun, count == 1 ? "" : "s");
}

static void put_runs_apart(const struct qs_summary *summary, struct qs_line *line)
{
    static const char *const where[QS_COUNTER_COUNT] = {[QS_UNARMED_RUNS] = "while not armed",
                                                        [QS_UNCLASSED_RUNS] =
                                                            "in rows not known to be live"};
    for (int i = 0; i < QS_COUNTER_COUNT; i++) {
        if (where[i] && summary->counters[i]) {
            qs_put(line, "  Non-finite values %s, counted apart", where[i]);
            put_count(line, ": ", summary->counters[i], "op run");
            qs_put(line, ".\n");
        }
    }
    if (!summary->ever_armed)
        qs_put(line, "  NEVER ARMED, so faults in activations were not reported. Serve a request, "
                     "or set QUANTSAN_ARM=now.\n");
}

void qs_summary_text(const struct qs_summary *summary, struct qs_line *line)
{
    const uint64_t *findings = summary->findings;
    qs_put(line, "[quantsan] SUMMARY (");
    qs_put_process(line);
    qs_put(line, "): ");
    if (summary->checked == 0 && findings[QS_ERROR] == 0)
        qs_put(line, "NOTHING WAS CHECKED");
    else
        put_count(line, "", findings[QS_ERROR], "error");
    if (findings[QS_WARNING])
        put_count(line, ", ", findings[QS_WARNING], "warning");
    if (summary->gaps)
        put_count(line, ", ", summary->gaps, "gap");
    if (summary->suppressed)
        qs_put(line, ", %" PRIu64 " suppressed", summary->suppressed);
    if (findings[QS_ERROR] || findings[QS_WARNING] || summary->suppressed)
        qs_put(line, " (repeats: %" PRIu64 ", consequences: %" PRIu64 ")",
               summary->counters[QS_REPEATS], summary->counters[QS_FOLDED]);
    qs_put(line, "; calls checked: %" PRIu64 ", unchecked: %" PRIu64 "\n", summary->checked,
           summary->unchecked);

    int count;
    const struct qs_op *ops = qs_coverage_ops(&count);
    for (int i = 0; i < count; i++) {
        struct calls calls = calls_of_op(&ops[i]);
        if (calls.checked || calls.unchecked)
            put_op_text(&ops[i], calls, line);
    }
    if (put_never_checked(line, "  No call of these kinds was checked: ", ""))
        qs_put(line, ".\n");
    if (summary->alike)
        qs_put(line, "  Findings in other layers that are like one above: %" PRIu64 ".\n",
               summary->alike);
    put_runs_apart(summary, line);
    qs_unchecked_kernels_text(line);
    qs_suppressed_text(line);
    if (summary->counters[QS_DROPPED])
        qs_put(line, "  There was no room to record a finding %" PRIu64 " times.\n",
               summary->counters[QS_DROPPED]);
    if (summary->stopped)
        qs_put(line, "  Checking stopped early, after a failure.\n");
}

static void put_op_json(const struct qs_op *op, struct calls calls, struct qs_line *line)
{
    qs_put(line, "{\"op\": ");
    qs_put_json_string(line, op->name);
    qs_put(line,
           ", \"kind\": \"%s\", \"checked\": %" PRIu64 ", \"unchecked\": %" PRIu64
           ", \"reasons\": {",
           qs_op_kind_names[op->kind], calls.checked, calls.unchecked);
    const char *comma = "";
    for (int why = QS_CHECKED + 1; why < QS_OUTCOME_COUNT; why++) {
        if (op->calls[why]) {
            qs_put(line, "%s\"%s\": %" PRIu64, comma, qs_outcomes[why].name, op->calls[why]);
            comma = ", ";
        }
    }
    qs_put(line, "}}");
}

void qs_summary_fields(const struct qs_summary *summary, bool final, struct qs_line *line)
{
    const struct {
        const char *name;
        uint64_t value;
    } counts[] = {{"checked", summary->checked},
                  {"unchecked", summary->unchecked},
                  {"errors", summary->findings[QS_ERROR]},
                  {"warnings", summary->findings[QS_WARNING]},
                  {"notes", summary->findings[QS_NOTE]},
                  {"alike", summary->alike},
                  {"gaps", summary->gaps},
                  {"suppressed", summary->suppressed},
                  {"steps", summary->counters[QS_STEPS]},
                  {"repeats", summary->counters[QS_REPEATS]},
                  {"consequences", summary->counters[QS_FOLDED]},
                  {"dropped", summary->counters[QS_DROPPED]},
                  {"unarmed", summary->counters[QS_UNARMED_RUNS]},
                  {"ungraded", summary->counters[QS_UNCLASSED_RUNS]}},
      flags[] = {{"armed", summary->armed},
                 {"never_armed", !summary->ever_armed},
                 {"stopped", summary->stopped},
                 {"final", final}};
    qs_put(line, "{\"type\": \"summary\"");
    for (size_t i = 0; i < sizeof counts / sizeof *counts; i++)
        qs_put(line, ", \"%s\": %" PRIu64, counts[i].name, counts[i].value);
    for (size_t i = 0; i < sizeof flags / sizeof *flags; i++)
        qs_put(line, ", \"%s\": %s", flags[i].name, flags[i].value ? "true" : "false");
    qs_put_json_time(line, "time", qs_unix_ms());
    qs_faults_json(line);
    qs_unchecked_kernels_json(line);
    qs_suppressed_json(line);
    qs_put(line, ", \"never_checked\": [");
    put_never_checked(line, "", "\"");

    qs_put(line, "], \"sites\": [");
    for (uint64_t i = 0; i < summary->site_count; i++)
        qs_put(line, "%s{\"site\": %" PRIu64 ", \"repeats\": %" PRIu64 "}", i ? ", " : "",
               summary->sites[i].site, summary->sites[i].repeats);

    qs_put(line, "], \"ops\": [");
    int count;
    const struct qs_op *ops = qs_coverage_ops(&count);
    const char *comma = "";
    for (int i = 0; i < count; i++) {
        struct calls calls = calls_of_op(&ops[i]);
        if (calls.checked || calls.unchecked) {
            qs_put(line, "%s", comma);
            put_op_json(&ops[i], calls, line);
            comma = ", ";
        }
    }
    qs_put(line, "]");
}
