/* Clipping where the quantizer was not seen, told from a sample of the E4M3 codes that it left or,
 * in NVFP4, of its E4M3 block scales. One block does all of this. */
#pragma once

#include "device/checks/scales/tally.h"

enum { QS_SAMPLED_CHUNKS = 8 * QS_THREADS };

enum qs_code_band {
    QS_SUBNORMAL_CODES,
    QS_MIDDLE_CODES,
    QS_HIGH_CODES, /* 256 to 384 */
    QS_CODES_AT_416,
    QS_CODES_AT_448,
    QS_BAND_COUNT
};

struct qs_histogram {
    uint32_t count[QS_BAND_COUNT], first_inverted[QS_BAND_COUNT];
};

QS_INLINE enum qs_code_band qs_band_of(uint32_t magnitude)
{
    if (magnitude < 0x78)
        return magnitude < 0x08 ? QS_SUBNORMAL_CODES : QS_MIDDLE_CODES;
    return magnitude < 0x7D ? QS_HIGH_CODES : magnitude == 0x7D ? QS_CODES_AT_416 : QS_CODES_AT_448;
}

QS_INLINE void qs_sort_codes(struct qs_chunk chunk, uint32_t index, struct qs_histogram *own)
{
    QS_ROLLED
    for (int i = 0; i < QS_CHUNK_BYTES; i++) {
        uint32_t magnitude = qs_byte_of(chunk, i) & 0x7F;
        if (!magnitude || magnitude == 0x7F)
            continue;
        enum qs_code_band band = qs_band_of(magnitude);
        own->count[band]++;
        own->first_inverted[band] = qs_most(own->first_inverted[band], ~(index + i));
    }
}

/* Codes at 448 are normal: bounded data under a fitting scale has up to half as many as at 416.
 * Only clipping piles them up, by more than chance explains. Data with no slope below is constant.
 */
QS_INLINE bool qs_is_piled_up(const uint32_t count[QS_BAND_COUNT], uint32_t codes)
{
    int64_t top = count[QS_CODES_AT_448], next = count[QS_CODES_AT_416];
    return 1000 * top > codes && top > next && (top - next) * (top - next) > 9 * (top + next) &&
           next + count[QS_HIGH_CODES] > 0;
}

/* A block scale stands for the largest of 16 values. So it is likelier than one value to be at the
 * top, even under a global scale that fits. */
QS_INLINE bool qs_scales_are_piled_up(const uint32_t count[QS_BAND_COUNT], uint32_t scales)
{
    return qs_is_piled_up(count, QS_CHUNK_BYTES * scales) &&
           count[QS_CODES_AT_448] > 2 * count[QS_CODES_AT_416];
}

QS_COLD void qs_check_codes(const struct qs_job *job, uint32_t index)
{
    const struct qs_scaled_tensor *scaled = &job->operands[index].scaled;
    struct qs_row_classifier classifier = qs_classifier_for(job, index);
    struct qs_histogram own;
    memset(&own, 0, sizeof own);
    uint32_t across = (uint32_t)qs_divide_up(scaled->columns, QS_CHUNK_BYTES);
    uint32_t chunks = scaled->rows * across;
    bool counts_scales = scaled->data.format == QS_E2M1;
    uint32_t step = (uint32_t)qs_divide_up(chunks, QS_SAMPLED_CHUNKS);
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t start = thread * step; start < chunks; start += QS_THREADS * step) {
            /* An even step would meet the same channels in every row. */
            uint32_t chunk = start + (uint32_t)qs_mix(start, 1) % qs_least(step, chunks - start);
            uint32_t row = chunk / across, column = chunk % across * QS_CHUNK_BYTES;
            uint32_t first = row * scaled->columns + column;
            /* The data's shape counts pairs of FP4 values. */
            first /= counts_scales ? 2 : 1;
            if (qs_classify_index(job, &classifier, first) != QS_COUNTED)
                continue;
            struct qs_block block = {row, chunk % across, 0, -1};
            qs_sort_codes(counts_scales ? qs_load_bytes(qs_scale_address(&scaled->scales, block), 1)
                                        : qs_load_bytes(qs_row_at(&scaled->data, row) + column,
                                                        scaled->columns - column),
                          first, &own);
        }
    }

    uint32_t codes = 0;
    QS_ROLLED
    for (int band = 0; band < QS_BAND_COUNT; band++) {
        codes += own.count[band] = qs_sum_in_block(own.count[band]);
        own.first_inverted[band] = qs_max_in_block(own.first_inverted[band]);
    }
    if (!qs_leads_block())
        return;
    struct qs_scales_tally *tally = QS_TALLY(scales, job, index);
    tally->codes = codes;
    bool is_piled_up =
        counts_scales ? qs_scales_are_piled_up(own.count, codes) : qs_is_piled_up(own.count, codes);
    tally->count[QS_SATURATED] = is_piled_up ? own.count[QS_CODES_AT_448] : 0;
    tally->first_inverted[QS_SATURATED] = own.first_inverted[QS_CODES_AT_448];
    tally->count[QS_TINY] = counts_scales ? 0 : own.count[QS_SUBNORMAL_CODES];
    tally->first_inverted[QS_TINY] = own.first_inverted[QS_SUBNORMAL_CODES];
}
