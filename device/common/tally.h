/* Adds bad elements to a tally of one thread's own. */
#pragma once

#include "device/protocol/state.h"

QS_INLINE void qs_tally_locally(struct qs_tally *tally, enum qs_class found, uint64_t count,
                                uint64_t first)
{
    tally->count[found] += count;
    if (~first > tally->first_inverted[found])
        tally->first_inverted[found] = ~first;
}

/* For a chunk whose elements have one class of row, and the logical indices from `index` on. */
QS_INLINE void qs_count_at_once(const struct qs_codes *codes, struct qs_chunk chunk, uint64_t index,
                                struct qs_tally *tally)
{
    QS_ROLLED
    for (int found = QS_NAN; found <= QS_INF; found++) {
        uint32_t count = 0, first_byte = 0;
        QS_UNROLL
        for (int i = 3; i >= 0; i--) {
            uint32_t bits = qs_elements_of_class(codes, chunk.word[i], (enum qs_class)found);
            count += qs_bits_set(bits);
            first_byte = bits ? 4 * i + qs_bits_set(~bits & (bits - 1)) / 8 : first_byte;
        }
        if (count)
            qs_tally_locally(tally, (enum qs_class)found, count,
                             index + (first_byte >> codes->bytes / 2));
    }
}
