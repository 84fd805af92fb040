/* Plans and words the check of a static scale against its data. */
#include "device/checks/clipping.h"

#include <inttypes.h>

#include "base/json.h"
#include "core/log/wording.h"
#include "core/options.h"
#include "core/plan/checks.h"
#include "core/plan/quantizer.h"

static uint64_t blocks_for(const struct qs_quantizer *quantizer)
{
    bool is_nvfp4 =
        quantizer->full_range == qs_range_of(QS_E2M1).largest * qs_range_of(QS_E4M3).largest;
    if (!quantizer->is_static && !is_nvfp4)
        return 0;
    /* Below `deep`, on most runs these blocks find that nothing is due. */
    uint32_t rows_each = qs_options.level >= QS_LEVEL_DEEP ? QS_THREADS : 8 * QS_THREADS;
    return qs_divide_up(qs_block_count(quantizer), rows_each);
}

enum qs_outcome qs_clipping_plan(const struct qs_call *call, struct qs_plan *plan)
{
    return qs_plan_on_quantizers(call, plan, QS_CHECK_CLIPPING,
                                 QS_STATIC_QUANTIZERS | QS_BLOCK_QUANTIZERS, blocks_for);
}

void qs_clipping_text(const struct qs_record *record, struct qs_line *line)
{
    const struct qs_clipping_payload *payload = QS_PAYLOAD(clipping, record);
    qs_put(line, "  ");
    qs_put_operand(line, &record->element);
    if (record->kind == QS_FOUND_SCALE_INVALID) {
        qs_put(line,
               ": the static scale is %g, over data that reaches %.3g\n"
               "  Next: check that it was calibrated and loaded, and not on a dummy batch.\n",
               payload->scale, payload->amax);
        return;
    }
    bool clips = record->detail == QS_CLIPPED;
    qs_put(line, ": %" PRIu64 " of %.0f non-zero values (%.3g%%) are %s %.3g, first at ",
           record->count, payload->among, 100 * (double)record->count / payload->among,
           clips ? "clipped, being over" : "flushed to zero, being under", payload->limit);
    qs_put_index(line, &record->element);
    qs_put(line,
           "\n  The static scale of %.3g leaves too %s room for data that reaches %.3g.\n"
           "  Next: check that it is this tensor's and is not inverted, then calibrate it again or "
           "use a dynamic one.\n",
           payload->scale, clips ? "little" : "much", payload->amax);
}

void qs_clipping_json(const struct qs_record *record, struct qs_line *line)
{
    const struct qs_clipping_payload *payload = QS_PAYLOAD(clipping, record);
    qs_put_json_integer(line, "values", (int64_t)payload->among);
    qs_put_json_number(line, "amax", payload->amax);
    qs_put_json_number(line, "global", payload->scale);
    if (record->kind != QS_FOUND_CLIPPING)
        return;
    qs_put_json_number(line, "limit", payload->limit);
    qs_put_json_flag(line, "flushed", record->detail == QS_FLUSHED);
}
