/* Logs each new gap and prints its warning. docs/log.md describes the fields. */
#include "shim/report/gap_lines.h"

#include "base/json.h"
#include "base/message.h"
#include "base/runtime.h"
#include "core/log/rank.h"
#include "shim/report/gaps.h"
#include "shim/report/log_file.h"
#include "shim/report/suppressed.h"

static const char *advice(enum qs_outcome why)
{
    switch (why) {
    case QS_NO_RULE:
        return "write a rule for it";
    case QS_REFUSED_RULE:
        return "fix the rule that the message above names";
    case QS_UNKNOWN_ROWS:
        return "write a rule for the kernel that writes the KV cache in such passes";
    case QS_OVER_LIMIT:
        return "see the manual for the limit";
    default:
        return "write a rule that fits this call";
    }
}

static void print_gap(struct qs_gap gap)
{
    char buffer[2048];
    struct qs_line line = QS_LINE(buffer);
    qs_put(&line, "[quantsan] WARNING unchecked in ");
    qs_put_text(&line, gap.op->name);
    qs_put(&line, " (");
    qs_put_process(&line);
    qs_put(&line,
           ")\n  It is not checked, since %s. So this run cannot be called clean.\n"
           "  Next: %s, or accept the gap with a suppression of kind=unchecked.\n",
           qs_outcomes[gap.why].meaning, advice(gap.why));
    qs_write_text(&line);
}

void qs_report_gaps(struct qs_summary *summary)
{
    for (struct qs_gap gap; qs_gap_take(&gap);) {
        int suppression = qs_accept_gap(gap.op->name);
        char buffer[2048];
        struct qs_line line = QS_LINE(buffer);
        qs_put_json_type(&line, "gap");
        qs_put_json_field(&line, "op", gap.op->name);
        qs_put_json_field(&line, "reason", qs_outcomes[gap.why].name);
        qs_put_json_time(&line, "time", qs_unix_ms());
        if (suppression)
            qs_put_json_integer(&line, "line", suppression);
        qs_put_json_end(&line);
        qs_log_append(&line);
        summary->gaps += !suppression;
        if (!suppression)
            print_gap(gap);
    }
}
