/* The wording of results that differ from a recomputation: a quantizer's round trip, its handover
 * to a GEMM, and a GEMM's product. */
#include <inttypes.h>

#include "base/json.h"
#include "core/log/wording.h"
#include "core/sites/sites.h"
#include "device/protocol/scaled_tensor.h"

/* As a rule's `layout=` has them. */
static const char *const layouts[QS_FIT_COUNT] = {NULL, "linear", "transposed", "128x4", "8x4"};

static void put_count(const struct qs_record *record, const char *what, struct qs_line *line)
{
    qs_put(line, "  ");
    qs_put_operand(line, &record->element);
    qs_put(line, ": %" PRIu64 " of %.0f %s, first at ", record->count,
           record->values[QS_ERROR_AMONG], what);
    qs_put_index(line, &record->element);
    qs_put(line, ": %.4g in place of %.4g\n", record->values[QS_ERROR_FOUND],
           record->values[QS_ERROR_EXPECTED]);
}

static void put_numbers(const struct qs_record *record, struct qs_line *line)
{
    qs_put(line, ", \"tried\": %.0f", record->values[QS_ERROR_AMONG]);
    qs_put_json_number(line, "found", record->values[QS_ERROR_FOUND]);
    qs_put_json_number(line, "expected", record->values[QS_ERROR_EXPECTED]);
    if (record->detail)
        qs_put(line, ", \"fits\": \"%s\"", layouts[record->detail]);
}

void qs_round_trip_text(const struct qs_record *record, struct qs_line *line)
{
    put_count(record, "blocks do not come back from their codes and scales", line);
    if (record->detail)
        qs_put(line,
               "  They would if the scales were read in the %s layout.\n"
               "  Next: check which layout this call asks for, and which the kernel writes.\n",
               layouts[record->detail]);
    else
        qs_put(line, "  No known layout of the scales fits.\n"
                     "  Next: check that the kernel supports this GPU and writes its outputs, and "
                     "that it rounds its scales before it divides by them.\n");
}

void qs_round_trip_json(const struct qs_record *record, struct qs_line *line)
{
    put_numbers(record, line);
}

void qs_producer_check_text(const struct qs_record *record, struct qs_line *line)
{
    uint32_t producer = (uint32_t)record->values[QS_ERROR_PRODUCER];
    put_count(record, "sampled codes meet another scale than they were made with", line);
    qs_put(line, "  They come from ");
    qs_put_text(line, qs_site_op(producer)->name);
    qs_put(line, ", site %u.", producer);
    if (record->detail)
        qs_put(
            line,
            " The scales are in the %s layout, which this kernel does not read.\n"
            "  Next: have the quantizer write the kernel's layout, or convert them in between.\n",
            layouts[record->detail]);
    else
        qs_put(line, "\n  Next: check that both get the same scales, and that nothing rounds or "
                     "reorders them in between.\n");
}

void qs_producer_check_json(const struct qs_record *record, struct qs_line *line)
{
    put_numbers(record, line);
    qs_put(line, ", \"producer\": %.0f", record->values[QS_ERROR_PRODUCER]);
    if (record->kind == QS_FOUND_SCALE_SHAPE)
        qs_put(line, ", \"misfit\": \"layout\"");
}

void qs_product_text(const struct qs_record *record, struct qs_line *line)
{
    put_count(record, "sampled outputs differ from an FP32 product of the same operands", line);
    qs_put(line,
           "  The worst is off by %.3g of its size, beyond what rounding explains.\n"
           "  Next: try another back end or tactic at this shape. If it comes and goes, "
           "suspect a race.\n",
           record->values[QS_ERROR_WORST]);
}

void qs_product_json(const struct qs_record *record, struct qs_line *line)
{
    put_numbers(record, line);
    qs_put_json_number(line, "error", record->values[QS_ERROR_WORST]);
}
