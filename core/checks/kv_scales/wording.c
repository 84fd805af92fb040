/* The wording of KV scales that disagree. A scale of 0 is one that could not be seen. */
#include "core/log/wording.h"
#include "base/json.h"
#include "core/call/call.h"
#include "core/sites/sites.h"

enum { WRITTEN, USED, IS_FOLDED, WRITER };

static void put_pair(const struct qs_record *record, struct qs_line *line)
{
    const double *values = record->values;
    if (record->detail == QS_KV_UNSCALED)
        qs_put(line, "the cache is 16-bit and has no scale");
    else if (values[WRITTEN] == 0)
        qs_put(line, "no write with a known scale was seen");
    else
        qs_put(line, "%s with %g",
               record->detail == QS_KV_QUERY ? "the queries were quantized"
                                             : "the cache was written",
               values[WRITTEN]);
    if (values[WRITTEN] != 0 && values[WRITER] != QS_NO_SITE && record->detail != QS_KV_QUERY) {
        qs_put(line, " (by ");
        qs_put_text(line, qs_site_op((uint32_t)values[WRITER])->name);
        qs_put(line, ", site %u)", (uint32_t)values[WRITER]);
    }

    if (record->detail == QS_KV_RESET || record->detail == QS_KV_CHANGED)
        qs_put(line, ", and is now written with %g.\n", values[USED]);
    else if (values[USED] == 0)
        qs_put(line, ", and this kernel is not given a scale for it.\n");
    else if (values[IS_FOLDED] != 0)
        qs_put(line, ", and the softmax scale implies %g.\n", values[USED]);
    else
        qs_put(line, ", and this op reads with %g.\n", values[USED]);
}

void qs_kv_scales_text(const struct qs_record *record, struct qs_line *line)
{
    static const char *const advice[QS_KV_STATUS_COUNT] = {
        [QS_KV_UNCALIBRATED] = "That is consistent, and the default of an uncalibrated model.",
        [QS_KV_UNVERIFIED] = "The scale is unverified: the caller may apply it elsewhere, or scale "
                             "its softmax in its own way.",
        [QS_KV_CHANGED] = "Entries from before the change are now read with the wrong scale.",
        [QS_KV_UNSCALED] = "Next: pass scales only with a quantized cache.",
        [QS_KV_QUERY] = "Next: give attention the scale that quantized its queries.",
        [QS_KV_MISMATCH] = "The output is finite and wrong.\n  Next: look for swapped K and V "
                           "scales, an inverse, or a scale of another layer.",
        [QS_KV_DEFAULT] =
            "The output is finite and wrong.\n  Next: see that the checkpoint's scale reaches both "
            "ops. Engines keep it twice, as a tensor and as a host float.",
        [QS_KV_RESET] = "The calibration is lost.\n  Next: restore the scales after a sleep and "
                        "wake, or a reload of weights.",
    };
    qs_put(line, "  %s: ", qs_role_names[record->element.label.role]);
    put_pair(record, line);
    qs_put(line, "  %s\n", advice[record->detail]);
}

void qs_kv_scales_json(const struct qs_record *record, struct qs_line *line)
{
    static const char *const statuses[] = {
#define QS_KV_STATUS(id, name, severity) name,
#include "device/protocol/kv_statuses.def"
#undef QS_KV_STATUS
    };
    const double *values = record->values;
    qs_put(line, ", \"status\": \"%s\", \"folded\": %s", statuses[record->detail],
           values[IS_FOLDED] != 0 ? "true" : "false");
    if (values[WRITTEN] != 0)
        qs_put_json_number(line, "written", values[WRITTEN]);
    if (values[USED] != 0)
        qs_put_json_number(line, "used", values[USED]);
    if (values[WRITER] != QS_NO_SITE)
        qs_put(line, ", \"writer\": %u", (uint32_t)values[WRITER]);
}
