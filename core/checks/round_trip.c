/* Plans and words the check that a quantizer's codes and scales decode to its source. */
#include "device/checks/round_trip.h"

#include "core/log/wording.h"
#include "core/plan/checks.h"
#include "core/plan/quantizer.h"

static uint64_t blocks_for(const struct qs_quantizer *quantizer)
{
    uint32_t in_block = QS_THREADS / qs_lanes_per_piece(quantizer);
    return quantizer->has_codes ? qs_divide_up(qs_piece_count(quantizer), in_block) : 0;
}

enum qs_outcome qs_round_trip_plan(const struct qs_call *call, struct qs_plan *plan)
{
    return qs_plan_on_quantizers(call, plan, QS_CHECK_ROUND_TRIP,
                                 QS_STATIC_QUANTIZERS | QS_BLOCK_QUANTIZERS, blocks_for);
}

void qs_round_trip_text(const struct qs_record *record, struct qs_line *line)
{
    qs_put_difference(line, record,
                      "blocks do not dequantize to the values that they were made from");
    if (record->detail)
        qs_put(line,
               "  They would if the scales were read in the %s layout.\n"
               "  Next: check which layout this call asks for, and which the kernel writes.\n",
               qs_layout_names[record->detail]);
    else
        qs_put(line, "  No known layout of the scales fits.\n"
                     "  Next: check that the kernel supports this GPU and writes its outputs, and "
                     "that it rounds its scales before it divides by them.\n");
}

void qs_round_trip_json(const struct qs_record *record, struct qs_line *line)
{
    qs_put_difference_json(line, record);
}
