/* Plans and words the check of scales' values: it finds each scale's data, and picks what to look
 * for. */
#include "device/checks/scales.h"

#include <inttypes.h>

#include "base/json.h"
#include "core/log/wording.h"
#include "core/options.h"
#include "core/plan/checks.h"
#include "core/plan/quantizer.h"
#include "core/plan/scaled_tensor.h"
#include "core/sites/sites.h"

enum { LARGEST_EVERY_RUN_BYTES = 1 << 20 };

/* The scales of integer weights may be negative, padded with zeros, or zero points. */
static bool has_integer_weight(const struct qs_call *call)
{
    for (int i = 0; i < call->count; i++)
        if (call->operands[i].role == QS_WEIGHT && call->operands[i].view.format == QS_INT4)
            return true;
    return false;
}

static bool is_compared(const struct qs_call *call, const struct qs_call_operand *scale)
{
    for (int i = 0; qs_options.level >= QS_LEVEL_FULL && i < call->traits.quantization_count; i++)
        if (call->traits.quantizations[i].global == scale->view.data)
            return true;
    return false;
}

static bool lower_with_data(const struct qs_call *call, const struct qs_call_operand *scale,
                            struct qs_operand *to)
{
    const struct qs_call_operand *data = qs_data_of_scale(call, scale);
    bool has_scaled_tensor = data && qs_lower_scaled_tensor(data, scale, to);
    if (scale->role == QS_WEIGHT_SCALE && has_integer_weight(call))
        return has_scaled_tensor && scale->view.format == QS_FP32 &&
               to->scaled.flags & QS_PER_MATRIX;
    return has_scaled_tensor ||
           (!qs_is_narrow_scale(scale->view.format) && qs_lower_lone_scale(scale, to));
}

static bool may_be_sharded(const struct qs_scaled_tensor *scaled)
{
    return scaled->data.format == QS_E4M3 && scaled->block_columns == scaled->columns &&
           scaled->matrix_rows % 2 == 0 &&
           (scaled->block_rows == 1 || scaled->block_rows == scaled->matrix_rows / 2);
}

static bool can_count_codes(const struct qs_scaled_tensor *scaled)
{
    return qs_options.level >= QS_LEVEL_FULL && scaled->data.format == QS_E4M3 &&
           scaled->block_rows == scaled->rows && scaled->block_columns == scaled->columns &&
           scaled->flags == QS_PER_MATRIX && (uint64_t)scaled->rows * scaled->columns <= INT32_MAX;
}

static void pick_checks(const struct qs_call *call, const struct qs_call_operand *scale,
                        struct qs_operand *operand, bool *counts_codes)
{
    struct qs_scaled_tensor *scaled = &operand->scaled;
    scaled->power_of_two_from = scale->use.power_of_two_from;
    if (!scaled->data.base || (call->op->kind != QS_OP_GEMM && call->op->kind != QS_OP_MOE))
        return;
    if (operand->label.role == QS_WEIGHT) {
        scaled->flags |=
            scale->role == QS_WEIGHT_SCALE && may_be_sharded(scaled) ? QS_MAY_BE_SHARDED : 0;
    } else if (qs_quantizer_of(scaled)) {
        scaled->flags |= QS_UNDERFLOW_SEEN;
    } else if (!*counts_codes && can_count_codes(scaled)) {
        scaled->flags |= QS_COUNTS_CODES;
        *counts_codes = true;
    }
}

enum qs_outcome qs_scales_plan(const struct qs_call *call, struct qs_plan *plan)
{
    struct qs_job_header *header = &plan->job.header;
    int quantizers = call->expects_results ? QS_MAX_QUANTIZATIONS : call->traits.quantization_count;
    int reserved = qs_slots_for_results(call) + 2 * quantizers;
    enum qs_outcome outcome = QS_NOTHING_TO_SCAN;
    bool counts_codes = false;
    QS_FOR_OPERANDS (i, header->read) {
        const struct qs_region *region = &plan->job.operands[i].region;
        const struct qs_call_operand *scale = &call->operands[plan->sources[i]];
        struct qs_operand lowered;
        if (!qs_is_scale(scale->role) || scale->role == QS_OUTPUT_SCALE || scale->use.is_factor ||
            is_compared(call, scale))
            continue;
        if (!lower_with_data(call, scale, &lowered)) {
            outcome = has_integer_weight(call) ? outcome : QS_BAD_LAYOUT;
            continue;
        }
        lowered.scaled.scale_operand = i;
        pick_checks(call, scale, &lowered, &counts_codes);
        int slot = qs_plan_args(plan, &lowered, &lowered.scaled, sizeof lowered.scaled, reserved);
        if (qs_plan_check(plan, QS_CHECK_SCALES, slot, QS_PRE_OP, 0) < 0)
            return QS_OVER_LIMIT;
        outcome = qs_graver_outcome(outcome, QS_CHECKED);
        header->scaled_tensors |= 1U << slot;
        header->checked_scales |= 1U << i;
        bool needs_exponents = scale->use.power_of_two_from == 1;
        if (scale->view.format == QS_FP32 && region->flat &&
            region->run_bytes <= LARGEST_EVERY_RUN_BYTES &&
            (header->constants >> i & 1 || needs_exponents || region->run_bytes == sizeof(float)))
            header->every_run_scales |= 1U << i;
        header->exponents |= needs_exponents << i;
    }
    return outcome;
}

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
    const struct qs_scales_payload *payload = QS_PAYLOAD(scales, record);
    const char *next = flaws[record->detail].next;
    qs_put(line, "  ");
    qs_put_operand(line, &record->element);
    qs_put(line, ": %" PRIu64 " of %.0f ", record->count, payload->among);
    if (record->kind == QS_FOUND_SCALE_INVALID) {
        qs_put(line, "scales %s %s", record->count == 1 ? "is" : "are", flaws[record->detail].what);
        put_place(record, line);
    } else if (record->kind == QS_FOUND_SCALE_UNDERFLOW) {
        qs_put(line, "scales (%.3g%%) have underflowed over data that is not zero",
               100 * (double)record->count / payload->among);
        put_place(record, line);
        qs_put(line, "  %.0f of them are zero, and the rest subnormal.\n", payload->value);
        next = "check that the global scale is this tensor's, and that no outlier has set it";
    } else if (record->kind == QS_FOUND_SCALE_STALE) {
        qs_put(line, "matrices look requantized to the larger of their two scales");
        put_place(record, line);
        qs_put(
            line,
            "  That shard's codes peak at %g, which is 448 times the ratio of the scales (%.3g), "
            "so it decodes too small by that ratio.\n"
            "  A tensor-parallel slice may also just lack its peak.\n",
            payload->peak, payload->ratio);
    } else {
        qs_put(line, "sampled non-zero codes (%.3g%%) are %s",
               100 * (double)record->count / payload->among, flaws[record->detail].what);
        put_place(record, line);
        qs_put(line, "  Their one scale is %.3g. The quantizer was not seen.\n", payload->value);
    }
    qs_put(line, "  Next: %s.\n", next);
}

void qs_scales_json(const struct qs_record *record, struct qs_line *line)
{
    const struct qs_scales_payload *payload = QS_PAYLOAD(scales, record);
    if (record->kind == QS_FOUND_SCALE_UNDERFLOW) {
        qs_put_json_integer(line, "blocks", (int64_t)payload->among);
        qs_put_json_integer(line, "zeros", (int64_t)payload->value);
        return;
    }
    qs_put_json_field(line, "flaw", flaws[record->detail].name);
    qs_put_json_integer(line, "values", (int64_t)payload->among);
    if (record->kind == QS_FOUND_SCALE_STALE) {
        qs_put_json_number(line, "ratio", payload->ratio);
        qs_put_json_number(line, "peak", payload->peak);
    } else if (record->kind == QS_FOUND_CLIPPING) {
        qs_put_json_number(line, "global", payload->value);
        qs_put_json_flag(line, "flushed", record->detail == QS_TINY);
    }
}
