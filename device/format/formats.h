/* Telling NaN and infinity from finite codes, one element or one word at a time. */
#pragma once

#include "device/platform/platform.h"

enum qs_format {
#define QS_FORMAT(id, name, bits, special, payload) QS_##id,
#include "device/format/formats.def"
    QS_FORMAT_COUNT
};

enum qs_class { QS_NAN, QS_INF, QS_FINITE };

/* A row of formats.def, spread over a 32-bit word so that no kernel branches on the format. */
struct qs_codes {
    uint32_t special; /* in every element of the word */
    uint32_t lowest;  /* the lowest bit of every element */
    uint32_t payload; /* of one element */
    uint32_t bytes;   /* of one element */
};

QS_INLINE uint32_t qs_load_code(const struct qs_codes *codes, const uint8_t *element)
{
    if (codes->bytes == 1)
        return *element;
    return codes->bytes == 2 ? *(const uint16_t *)element : *(const uint32_t *)element;
}

QS_INLINE enum qs_class qs_classify(const struct qs_codes *codes, uint32_t code)
{
    uint32_t special = codes->special >> (32 - 8 * codes->bytes);
    if ((code & special) != special)
        return QS_FINITE;
    return codes->payload && !(code & codes->payload) ? QS_INF : QS_NAN;
}

/* True exactly when some element is non-finite. Such an element has no special bit missing, so
 * subtracting one from what is missing borrows into its top bit. */
QS_INLINE bool qs_chunk_has_nonfinite(const struct qs_codes *codes, struct qs_chunk chunk)
{
    uint32_t borrows = 0;
    QS_UNROLL
    for (int i = 0; i < 4; i++) {
        uint32_t missing = ~chunk.word[i] & codes->special;
        borrows |= (missing - codes->lowest) & ~missing;
    }
    return borrows & codes->lowest << (8 * codes->bytes - 1);
}

/* The top bit of each element of the word that is not zero. */
QS_INLINE uint32_t qs_nonzero_elements(const struct qs_codes *codes, uint32_t word)
{
    uint32_t tops = codes->lowest << (8 * codes->bytes - 1);
    return (((word & ~tops) + ~tops) | word) & tops;
}

/* The top bit of each element of the word that is of the class. */
QS_INLINE uint32_t qs_elements_of_class(const struct qs_codes *codes, uint32_t word,
                                        enum qs_class wanted)
{
    uint32_t tops = codes->lowest << (8 * codes->bytes - 1);
    uint32_t non_finite = tops ^ qs_nonzero_elements(codes, ~word & codes->special);
    uint32_t nan =
        codes->payload ? qs_nonzero_elements(codes, word & codes->payload * codes->lowest) : tops;
    return non_finite & (wanted == QS_NAN ? nan : ~nan);
}
