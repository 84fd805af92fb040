/* Indices that pick a row of scales for each part of a weight, as with GPTQ's act-order, and point
 * past the last row. The slot's `data` holds the indices, and its `block_rows` the rows of scales.
 */
#pragma once

#include "device/checks/scales/values.h"

/* Run by one whole block. */
QS_COLD void qs_check_indices(const struct qs_job *job, uint32_t index)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    uint32_t total = scaled->rows * scaled->columns, count = 0, largest = 0;
    for (uint32_t first; (first = qs_claim(&tally->scales_claimed, QS_SCALES_PER_CLAIM)) < total;) {
        QS_FOR_THREADS (thread) {
            QS_ROLLED
            for (uint32_t i = first + thread; i < qs_least(total, first + QS_SCALES_PER_CLAIM);
                 i += QS_THREADS) {
                uint32_t row =
                    qs_code_in_row(&scaled->data, qs_row_at(&scaled->data, i / scaled->columns),
                                   i % scaled->columns);
                if (row < scaled->block_rows)
                    continue;
                count++;
                largest = qs_most(largest, row);
            }
        }
    }
    if (count)
        job->header.scratch->misreads_scales = true;
    qs_add_flaw(tally, QS_STRAY, count, 0);
    qs_raise_by_warp(&tally->largest, largest);
}
