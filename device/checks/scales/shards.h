/* Gate and up projections that were requantized to one scale, and are still paired with their own
 * two. A block takes a matrix at a time. */
#pragma once

#include "device/checks/scales/tally.h"

enum { QS_E4M3_MAGNITUDE = 0x7F, QS_E4M3_LARGEST = 0x7E };

/* The number of a shard's first scale. Each row of scales is one scale. */
QS_INLINE uint32_t qs_shard_scale_number(const struct qs_scaled_tensor *scaled, uint32_t matrix,
                                         uint32_t shard)
{
    return qs_scale_row(scaled, matrix * scaled->matrix_rows + shard * scaled->matrix_rows / 2);
}

QS_INLINE float qs_shard_scale(const struct qs_scaled_tensor *scaled, uint32_t matrix,
                               uint32_t shard)
{
    return qs_scale_numbered(scaled, qs_shard_scale_number(scaled, matrix, shard));
}

/* A barrier. Engines also spread a shard's scale over its rows. */
QS_INLINE bool qs_has_two_scales(const struct qs_scaled_tensor *scaled, uint32_t matrix)
{
    uint32_t down = qs_blocks_down(scaled);
    float gate = qs_shard_scale(scaled, matrix, 0), up = qs_shard_scale(scaled, matrix, 1);
    bool differs = !qs_may_be_stale(gate, up);
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = thread; i < down && !differs; i += QS_THREADS)
            differs = qs_scale_numbered(scaled, matrix * down + i) != (i < down / 2 ? gate : up);
    }
    return !qs_any_in_block(differs);
}

/* The largest E4M3 magnitude among up to a chunk of codes. */
QS_INLINE uint32_t qs_largest_code(const uint8_t *codes, uint32_t count)
{
    struct qs_chunk chunk = qs_load_bytes(codes, count);
    uint32_t largest = 0;
    QS_UNROLL
    for (int i = 0; i < QS_CHUNK_BYTES; i++)
        largest = qs_most(largest, qs_byte_of(chunk, i) & QS_E4M3_MAGNITUDE);
    return largest;
}

/* A barrier. It stops at the largest code, which a healthy shard has. */
QS_COLD float qs_shard_peak(const struct qs_scaled_tensor *scaled, uint32_t matrix, uint32_t shard)
{
    enum { ROWS_AT_ONCE = 64 };
    uint32_t rows = scaled->matrix_rows / 2, top = (2 * matrix + shard) * rows, peak = 0;
    uint32_t chunks = (uint32_t)qs_divide_up(scaled->columns, QS_CHUNK_BYTES);
    for (uint32_t done = 0; done < rows && peak < QS_E4M3_LARGEST; done += ROWS_AT_ONCE) {
        uint32_t count = qs_least(ROWS_AT_ONCE, rows - done) * chunks;
        QS_FOR_THREADS (thread) {
            QS_ROLLED
            for (uint32_t i = thread; i < count; i += QS_THREADS) {
                uint32_t column = i % chunks * QS_CHUNK_BYTES;
                const uint8_t *row = qs_row_at(&scaled->data, top + done + i / chunks);
                peak = qs_most(peak, qs_largest_code(row + column, scaled->columns - column));
            }
        }
        peak = qs_max_in_block(peak);
    }
    return qs_decode(QS_E4M3, peak);
}

/* A barrier. Never 0, which is what a new site remembers. */
QS_INLINE uint32_t qs_shards_fingerprint(const struct qs_scaled_tensor *scaled)
{
    uint32_t sum = 0;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = thread; i < 2 * qs_matrices(scaled); i += QS_THREADS)
            sum += (uint32_t)qs_mix(i, qs_bits_of_float(qs_shard_scale(scaled, i / 2, i % 2)));
    }
    return qs_sum_in_block(sum) | 1;
}

/* Run by one whole block. This reads the weight, so it is done only if that or its scales are new.
 */
QS_COLD void qs_check_shards(const struct qs_job *job, uint32_t index, bool weight_is_new)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    uint32_t fingerprint = qs_shards_fingerprint(scaled);
    if (qs_leads_block())
        tally->fingerprint = fingerprint;
    if (!qs_any_in_block(weight_is_new || fingerprint != qs_site(job)->shards_fingerprint))
        return;
    for (uint32_t matrix; (matrix = qs_claim(&tally->parts_claimed, 1)) < qs_matrices(scaled);) {
        if (!qs_has_two_scales(scaled, matrix))
            continue;
        float gate = qs_shard_scale(scaled, matrix, 0), up = qs_shard_scale(scaled, matrix, 1);
        uint32_t smaller = up < gate;
        float peak = qs_shard_peak(scaled, matrix, smaller), ratio = qs_scale_ratio(gate, up);
        /* Threads must agree at every barrier, though another stream may be rewriting the scales.
         */
        if (!qs_any_in_block(qs_peaks_are_stale(ratio, peak, 448)) ||
            !qs_peaks_are_stale(ratio, peak, qs_shard_peak(scaled, matrix, !smaller)) ||
            !qs_leads_block())
            continue;
        qs_add(&tally->count[QS_STALE], 1);
        qs_raise(&tally->stale_peak, (uint64_t)~matrix << 32 | qs_bits_of_float(peak));
    }
}
