/* The value of a code. It uses no libm, and no arithmetic on denormals, which a host may flush. */
#pragma once

#include "device/format/formats.h"

enum { QS_FLOAT_INF = 0x7F800000, QS_FLOAT_NAN = 0x7FC00000, QS_FRACTION_BITS = 0x7FFFFF };

QS_INLINE float qs_float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

QS_INLINE uint32_t qs_bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

QS_INLINE bool qs_is_finite(float value)
{
    return (qs_bits_of_float(value) & QS_FLOAT_INF) != QS_FLOAT_INF;
}

QS_INLINE float qs_magnitude(float value)
{
    return qs_float_of_bits(qs_bits_of_float(value) & INT32_MAX);
}

/* To within a part in a thousand: half the exponent, and a step of Newton's. */
QS_INLINE float qs_square_root(float value)
{
    float guess = qs_float_of_bits((qs_bits_of_float(value) >> 1) + 0x1FBD1DF5);
    return value > 0 ? (guess + value / guess) / 2 : 0;
}

/* To within a few parts in a million: a power of two, times the series for what is left. Past 80
 * either way it is 0 or infinity. */
QS_INLINE float qs_exponential(float power)
{
    if (!(qs_magnitude(power) < 80))
        return power < 0 ? 0 : power * qs_float_of_bits(QS_FLOAT_INF);
    int exponent = (int)(power * 1.44269504F + 127.5F);
    float rest = power - (float)(exponent - 127) * 0.693147181F, series = 1;
    QS_UNROLL
    for (int term = 6; term > 0; term--)
        series = 1 + series * rest * (1.0F / (float)term);
    return series * qs_float_of_bits((uint32_t)exponent << 23);
}

/* A sign, an exponent and a fraction, all of whose codes are taken to be finite. */
QS_INLINE float qs_decode_fields(uint32_t code, uint32_t exponent_bits, uint32_t fraction_bits)
{
    uint32_t exponent = code >> fraction_bits & ((1U << exponent_bits) - 1);
    uint32_t fraction = code & ((1U << fraction_bits) - 1);
    uint32_t rebias = 128 - (1U << (exponent_bits - 1));
    float magnitude =
        exponent ? qs_float_of_bits((exponent + rebias) << 23 | fraction << (23 - fraction_bits))
                 : (float)fraction * qs_float_of_bits((rebias + 1 - fraction_bits) << 23);
    return code >> (exponent_bits + fraction_bits) & 1 ? -magnitude : magnitude;
}

QS_INLINE float qs_decode_fp16(uint32_t code)
{
    if ((code & 0x7C00) != 0x7C00)
        return qs_decode_fields(code, 5, 10);
    return qs_float_of_bits(code >> 15 << 31 | QS_FLOAT_INF | (code & 0x3FF) << 13);
}

/* A 4-bit code is one value, not a packed pair. */
QS_INLINE float qs_decode(enum qs_format format, uint32_t code)
{
    switch (format) {
    case QS_E4M3:
#ifdef QS_CONVERTS_E4M3
        return qs_convert_e4m3(code);
#else
        return (code & 0x7F) == 0x7F ? qs_float_of_bits(QS_FLOAT_NAN)
                                     : qs_decode_fields(code, 4, 3);
#endif
    case QS_E5M2:
        return qs_decode_fp16(code << 8);
    case QS_E8M0:
        return qs_float_of_bits(code == 0xFF ? QS_FLOAT_NAN : code ? code << 23 : 1U << 22);
    case QS_FP16:
        return qs_decode_fp16(code);
    case QS_BF16:
        return qs_float_of_bits(code << 16);
    case QS_E2M1:
        return qs_decode_fields(code, 2, 1);
    case QS_INT4:
        return (float)((int)(code ^ 8) - 8);
    case QS_I8:
        return (float)((int)(code ^ 0x80) - 0x80);
    default:
        return qs_float_of_bits(code);
    }
}
