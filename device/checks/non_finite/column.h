/* The short way past a GEMM's large input. NaN or infinity in one of its rows spoils every output
 * of that row, so a block reads its share only if the output's first column is bad in those rows.
 */
#pragma once

#include "device/common/scan.h"

/* So often the input is scanned all the same, in case the kernel is not what its rule says. */
enum { QS_RUNS_PER_INPUT_SCAN = 64 };

/* The most rows that one tile of a flat operand can hold a part of. */
QS_INLINE uint32_t qs_rows_in_tile(const struct qs_operand *operand)
{
    return (uint32_t)qs_divide_up(QS_TILE_BYTES, operand->row_span) + 1;
}

/* Whether this thread wants the block to scan its share, which has an end. */
QS_INLINE bool qs_column_asks_for_scan(const struct qs_job *job, uint32_t index,
                                       struct qs_share share)
{
    const struct qs_output_column *column = &job->header.column;
    const struct qs_operand *operand = &job->operands[index];
    uint32_t rows = qs_rows_in_tile(operand);
    bool asks = QS_SHARED(qs_site(job)->runs) % QS_RUNS_PER_INPUT_SCAN == 0;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = thread; share.first + i / rows * share.step < share.end;
             i += QS_THREADS) {
            uint64_t tile = qs_tile_of(&operand->region, share.first + i / rows * share.step);
            int64_t row = (int64_t)(tile * QS_TILE_BYTES / operand->row_span + i % rows);
            if (row >= (int64_t)job->header.row_count)
                continue;
            uint32_t code = qs_load_code(&column->codes, column->first + row * column->stride);
            asks |= qs_classify(&column->codes, code) != QS_FINITE;
        }
    }
    return asks;
}
