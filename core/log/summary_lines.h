/* The lines that the shim's summary and the command's merged summary have in common. */
#pragma once

#include "base/line.h"

/* The command refuses a log with a line this long. The longest line of a log is its summary. */
enum { QS_LOG_LINE_LIMIT = 8 << 20 };

/* Parts of the first line: such as ", 2 warnings", and then the counts that end the line. */
void qs_put_plural(struct qs_line *line, const char *lead, uint64_t count, const char *noun);
void qs_put_checked_totals(struct qs_line *line, const char *unit, uint64_t checked,
                           uint64_t unchecked);

struct qs_unchecked_calls {
    const char *why;
    uint64_t count;
};

struct qs_op_totals {
    const char *kind, *name;
    uint64_t checked;
    const struct qs_unchecked_calls *reasons;
    int reason_count;
};

/* Each of the rest writes whole indented lines, or nothing if there is nothing to say. */
void qs_put_op_totals(struct qs_line *line, const struct qs_op_totals *op);
void qs_put_never_checked(struct qs_line *line, const char *const *kinds, int count);
void qs_put_skipped_check(struct qs_line *line, const char *check, uint64_t planned,
                          uint64_t skipped);

/* The op runs whose non-finite values were not reported, by reason. */
void qs_put_counted_apart(struct qs_line *line, uint64_t unarmed, uint64_t liveness_unknown);

void qs_put_suppression_hits(struct qs_line *line, int64_t line_number, const char *entry,
                             uint64_t hits);
