/* Decodes runs of codes. The portable code also serves the ends of a run that fill no vector. */
#include "cli/checkpoint/decode/codes.h"

#include <pthread.h>

#include "cli/util/terminal.h"
#include "device/format/decode.h"

enum { STEP = 16 };

static float byte_values[QS_CODE_PACKED_INT4 + 1][256];

static void fill_byte_values(void)
{
    for (int byte = 0; byte < 256; byte++) {
        for (int format = 0; format < QS_FORMAT_COUNT; format++)
            byte_values[format][byte] = qs_decode(format, byte);
        byte_values[QS_CODE_INT8][byte] = (float)((byte ^ 128) - 128);
        byte_values[QS_CODE_PACKED_INT8][byte] = (float)(byte - 128);
        byte_values[QS_CODE_PACKED_INT4][byte] = (float)(byte - 8);
    }
}

static void decode_portably(int code, const uint8_t *codes, float scale, size_t first, size_t end,
                            float *values)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_byte_values);
    const float *table = byte_values[code];
    unsigned bits = qs_code_bits(code);
    for (size_t i = first; i < end; i++) {
        uint32_t word = 0;
        if (bits == 4) {
            *values++ = scale * table[codes[i / 2] >> i % 2 * 4 & 15];
        } else if (bits == 8) {
            *values++ = scale * table[codes[i]];
        } else if (bits == 16) {
            memcpy(&word, codes + 2 * i, 2);
            *values++ =
                scale * (code == QS_BF16 ? qs_float_of_bits(word << 16) : qs_decode_fp16(word));
        } else {
            memcpy(&word, codes + 4 * i, 4);
            *values++ = scale * qs_float_of_bits(word);
        }
    }
}

#if defined(__x86_64__)
#include <immintrin.h>

#define WIDE_INLINE static inline __attribute__((always_inline)) QS_WIDE

WIDE_INLINE __m256 from_halves(__m256i halves, int part)
{
    return _mm256_cvtph_ps(part ? _mm256_extracti128_si256(halves, 1)
                                : _mm256_castsi256_si128(halves));
}

/* Eight values, from value `at` plus 8 times `part`. E4M3 goes through FP16's bits, and comes out
 * 256 times too small. Its NaN comes out finite, and is the audit's to find. Nibbles come out 2^25
 * times too large. */
WIDE_INLINE __m256 unpack(int code, const uint8_t *codes, size_t at, int part)
{
    size_t own = at + 8 * part;
    if (code == QS_E4M3 || code == QS_E5M2) {
        __m256i wide = _mm256_cvtepi8_epi16(_mm_loadu_si128((const void *)(codes + at)));
        return from_halves(code == QS_E5M2 ? _mm256_slli_epi16(wide, 8)
                                           : _mm256_andnot_si256(_mm256_set1_epi16(0x4000),
                                                                 _mm256_slli_epi16(wide, 7)),
                           part);
    }
    if (code == QS_FP16 || code == QS_BF16) {
        __m128i halves = _mm_loadu_si128((const void *)(codes + 2 * own));
        return code == QS_FP16 ? _mm256_cvtph_ps(halves)
                               : (__m256)_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16);
    }
    if (code == QS_CODE_INT8 || code == QS_CODE_PACKED_INT8) {
        __m128i bytes = _mm_loadl_epi64((const void *)(codes + own));
        bytes = code == QS_CODE_INT8 ? bytes : _mm_xor_si128(bytes, _mm_set1_epi8(INT8_MIN));
        return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(bytes));
    }
    /* Each lane gets the 8 low nibbles and then the 8 high ones, and looks up twice their values.
     */
    int64_t word;
    memcpy(&word, codes + at / 2, sizeof word);
    __m256i nibbles = _mm256_srlv_epi64(_mm256_set1_epi64x(word), _mm256_setr_epi64x(0, 4, 0, 4)) &
                      _mm256_set1_epi8(15);
    __m128i table =
        code == QS_E2M1
            ? _mm_setr_epi8(0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)
            : _mm_setr_epi8(-16, -14, -12, -10, -8, -6, -4, -2, 0, 2, 4, 6, 8, 10, 12, 14);
    __m256i bytes = _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(table), nibbles);
    __m256i places =
        _mm256_add_epi32(_mm256_setr_epi32(0, 8, 1, 9, 2, 10, 3, 11), _mm256_set1_epi32(4 * part));
    __m256i to_top_bytes = _mm256_slli_epi32(places, 24) | _mm256_set1_epi32(0x808080);
    return _mm256_cvtepi32_ps(_mm256_shuffle_epi8(bytes, to_top_bytes));
}

WIDE_INLINE void store_step(int code, const uint8_t *codes, size_t at, __m256 scale, float *values)
{
    __m256 low = unpack(code, codes, at, 0), high = unpack(code, codes, at, 1);
    _mm256_storeu_ps(values, low * scale);
    _mm256_storeu_ps(values + 8, high * scale);
}

WIDE_INLINE void decode_steps(int code, const uint8_t *codes, struct qs_scaling scaling, size_t at,
                              size_t end, float *values)
{
    __m256 factor = _mm256_set1_ps(scaling.factor * (code == QS_E4M3           ? 0x1p8F
                                                     : qs_code_bits(code) == 4 ? 0x1p-25F
                                                                               : 1));
    const float *next = scaling.scales + at / scaling.block;
    for (; scaling.block == STEP && at < end; at += STEP, values += STEP)
        store_step(code, codes, at, _mm256_broadcast_ss(next++) * factor, values);
    for (size_t stop = at - at % scaling.block; at < end;) {
        __m256 scale = _mm256_broadcast_ss(next++) * factor;
        stop = stop + scaling.block < end ? stop + scaling.block : end;
        do {
            store_step(code, codes, at, scale, values);
            values += STEP;
        } while ((at += STEP) < stop);
    }
}

/* Returns how many values it decoded. */
QS_WIDE static size_t decode_wide(int code, const uint8_t *codes, struct qs_scaling scaling,
                                  size_t first, size_t count, float *values)
{
    if (first % STEP || (scaling.block % STEP && first + count > scaling.block))
        return 0;
    count -= count % STEP;
    switch (code) {
#define CASE(constant)                                                                             \
    case constant:                                                                                 \
        decode_steps(constant, codes, scaling, first, first + count, values);                      \
        return count
        CASE(QS_E4M3);
        CASE(QS_E5M2);
        CASE(QS_FP16);
        CASE(QS_BF16);
        CASE(QS_E2M1);
        CASE(QS_CODE_INT8);
        CASE(QS_CODE_PACKED_INT8);
        CASE(QS_CODE_PACKED_INT4);
#undef CASE
    default:
        return 0;
    }
}
#else
#define decode_wide(...) 0
#endif

void qs_decode_codes(int code, const uint8_t *codes, struct qs_scaling scaling, size_t first,
                     size_t count, float *values)
{
    static const float one = 1;
    if (!scaling.scales)
        scaling = (struct qs_scaling){&one, first + count + 1, scaling.factor};
    size_t done = QS_HAS_WIDE() ? decode_wide(code, codes, scaling, first, count, values) : 0;
    for (size_t at = first + done, stop; at < first + count; at = stop) {
        size_t block = at / scaling.block;
        stop = (block + 1) * scaling.block;
        stop = stop < first + count ? stop : first + count;
        decode_portably(code, codes, scaling.scales[block] * scaling.factor, at, stop,
                        values + (at - first));
    }
}

bool qs_read_values(const struct qs_safetensors *file, const struct qs_stored *tensor, int code,
                    uint64_t first, size_t count, float *values)
{
    size_t bits = qs_code_bits(code), bytes = (count * bits + 7) / 8;
    QS_AUTO uint8_t *codes = qs_need(malloc(bytes + 1));
    if (!qs_safetensors_read(file, tensor, first * bits / 8, codes, bytes))
        return false;
    qs_decode_codes(code, codes, (struct qs_scaling){.factor = 1}, 0, count, values);
    return true;
}
