/* The wording of what a review finds: scales that are invalid, underflowed or stale, and codes that
 * show clipping. */
#include <inttypes.h>

#include "base/json.h"
#include "core/log/wording.h"
#include "core/sites/sites.h"
#include "device/protocol/scaled_tensor.h"

static const struct {
    const char *name, *what, *next;
} flaws[QS_FLAW_COUNT] = {
    [QS_NEGATIVE] = {"negative", "negative",
                     "check that it was loaded: loaders fill unset scales with a negative number"},
    [QS_FRACTIONAL] = {"not-power-of-two",
                       "not a power of two, and the kernel keeps only exponents",
                       "requantize with power-of-two scales. Rounding the scales alone leaves the "
                       "codes wrong"},
    [QS_VANISHED] =
        {"zero", "zero over data that is not",
         "check that it was calibrated and loaded; `quantsan audit` reads the checkpoint"},
    [QS_SUBNORMAL] = {"subnormal", "subnormal, which a kernel may take for zero",
                      "check that it was calibrated and loaded, and is no uninitialised memory"},
    [QS_STALE] = {"stale", NULL,
                  "pass the one scale that the shards were requantized to, or leave them as they "
                  "were"},
    [QS_SATURATED] = {"saturated", "at 448, far more than the slope below them explains",
                      "calibrate the scale again, or use a dynamic one"},
    [QS_TINY] = {"tiny", "subnormal, and have lost most of their bits",
                 "check that the scale is this tensor's and is not left at 1.0, or use a dynamic "
                 "one"},
};

static void put_place(const struct qs_record *record, struct qs_line *line)
{
    const struct qs_element_location *element = &record->element;
    qs_put(line, ", first at ");
    qs_put_index(line, element);
    if (qs_site_op(record->site)->kind == QS_OP_MOE && record->is_constant &&
        qs_elements_from(&element->shape, 0) > 1)
        qs_put(line, " (expert %" PRIu64 ")",
               element->first / qs_elements_from(&element->shape, 1));
    qs_put(line, "\n");
}

void qs_scales_text(const struct qs_record *record, struct qs_line *line)
{
    const double *values = record->values;
    const char *next = flaws[record->detail].next;
    qs_put(line, "  ");
    qs_put_operand(line, &record->element);
    qs_put(line, ": %" PRIu64 " of %.0f ", record->count, values[QS_FLAW_AMONG]);
    if (record->kind == QS_FOUND_SCALE_INVALID) {
        qs_put(line, "scales %s %s", record->count == 1 ? "is" : "are", flaws[record->detail].what);
        put_place(record, line);
    } else if (record->kind == QS_FOUND_SCALE_UNDERFLOW) {
        qs_put(line, "scales (%.3g%%) have underflowed over data that is not zero",
               100 * (double)record->count / values[QS_FLAW_AMONG]);
        put_place(record, line);
        qs_put(line, "  %.0f of them are zero, and the rest subnormal.\n", values[QS_FLAW_VALUE]);
        next = "check that the global scale is this tensor's, and that no outlier has set it";
    } else if (record->kind == QS_FOUND_SCALE_STALE) {
        qs_put(line, "matrices look requantized to the larger of their two scales");
        put_place(record, line);
        qs_put(
            line,
            "  That shard's codes peak at %g, which is 448 times the ratio of the scales (%.3g), "
            "so it decodes too small by that ratio.\n"
            "  A tensor-parallel slice may also just lack its peak.\n",
            values[QS_FLAW_PEAK], values[QS_FLAW_RATIO]);
    } else {
        qs_put(line, "sampled non-zero codes (%.3g%%) are %s",
               100 * (double)record->count / values[QS_FLAW_AMONG], flaws[record->detail].what);
        put_place(record, line);
        qs_put(line, "  Their one scale is %.3g. The quantizer was not seen.\n",
               values[QS_FLAW_VALUE]);
    }
    qs_put(line, "  Next: %s.\n", next);
}

void qs_scales_json(const struct qs_record *record, struct qs_line *line)
{
    const double *values = record->values;
    if (record->kind == QS_FOUND_SCALE_UNDERFLOW) {
        qs_put(line, ", \"blocks\": %.0f, \"zeros\": %.0f", values[QS_FLAW_AMONG],
               values[QS_FLAW_VALUE]);
        return;
    }
    qs_put(line, ", \"flaw\": \"%s\", \"values\": %.0f", flaws[record->detail].name,
           values[QS_FLAW_AMONG]);
    if (record->kind == QS_FOUND_SCALE_STALE) {
        qs_put_json_number(line, "ratio", values[QS_FLAW_RATIO]);
        qs_put_json_number(line, "peak", values[QS_FLAW_PEAK]);
    } else if (record->kind == QS_FOUND_CLIPPING) {
        qs_put_json_number(line, "global", values[QS_FLAW_VALUE]);
        qs_put(line, ", \"flushed\": %s", record->detail == QS_TINY ? "true" : "false");
    }
}
