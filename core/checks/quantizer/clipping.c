/* The wording of a static scale that does not fit its data. */
#include <inttypes.h>

#include "base/json.h"
#include "core/log/wording.h"
#include "device/protocol/quantizer_args.h"

void qs_clipping_text(const struct qs_record *record, struct qs_line *line)
{
    const double *values = record->values;
    qs_put(line, "  ");
    qs_put_operand(line, &record->element);
    if (record->kind == QS_FOUND_SCALE_INVALID) {
        qs_put(line,
               ": the static scale is %g, over data that reaches %.3g\n"
               "  Next: check that it was calibrated and loaded, and not on a dummy batch.\n",
               values[QS_RANGE_SCALE], values[QS_RANGE_AMAX]);
        return;
    }
    bool clips = record->detail == QS_CLIPPED;
    qs_put(line, ": %" PRIu64 " of %.0f non-zero values (%.3g%%) are %s %.3g, first at ",
           record->count, values[QS_RANGE_AMONG],
           100 * (double)record->count / values[QS_RANGE_AMONG],
           clips ? "clipped, being over" : "flushed to zero, being under", values[QS_RANGE_LIMIT]);
    qs_put_index(line, &record->element);
    qs_put(line,
           "\n  The static scale of %.3g leaves too %s room for data that reaches %.3g.\n"
           "  Next: check that it is this tensor's and is not inverted, then calibrate it again or "
           "use a dynamic one.\n",
           values[QS_RANGE_SCALE], clips ? "little" : "much", values[QS_RANGE_AMAX]);
}

void qs_clipping_json(const struct qs_record *record, struct qs_line *line)
{
    qs_put(line, ", \"values\": %.0f", record->values[QS_RANGE_AMONG]);
    qs_put_json_number(line, "amax", record->values[QS_RANGE_AMAX]);
    qs_put_json_number(line, "global", record->values[QS_RANGE_SCALE]);
    if (record->kind != QS_FOUND_CLIPPING)
        return;
    qs_put_json_number(line, "limit", record->values[QS_RANGE_LIMIT]);
    qs_put(line, ", \"flushed\": %s", record->detail == QS_FLUSHED ? "true" : "false");
}
