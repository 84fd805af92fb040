/* When a finite scale is at fault. The checks and the checkpoint audit both ask here. */
#pragma once

#include "device/format/decode.h"

enum qs_scale_class {
    QS_SCALE_USUAL, /* or not finite, which is the scan's to report */
    QS_SCALE_NEGATIVE,
    QS_SCALE_ZERO,
    QS_SCALE_SUBNORMAL,
};

QS_INLINE enum qs_scale_class qs_classify_scale(enum qs_format format, uint32_t code)
{
    float scale = qs_decode(format, code);
    uint32_t bits = qs_bits_of_float(scale), magnitude = bits & INT32_MAX;
    /* FP16's subnormals start at 6e-5, where healthy scales are, and keep more bits than E4M3. */
    uint32_t least_normal = format == QS_E4M3 ? qs_bits_of_float(0x1p-6F) : 1U << 23;
    if (!magnitude)
        return QS_SCALE_ZERO;
    if (!qs_is_finite(scale))
        return QS_SCALE_USUAL;
    if (bits != magnitude)
        return QS_SCALE_NEGATIVE;
    return magnitude < least_normal ? QS_SCALE_SUBNORMAL : QS_SCALE_USUAL;
}

/* A zero or subnormal scale in such a format, over data, is underflow. In any other it is invalid,
 * if it is static. */
QS_INLINE bool qs_is_narrow_scale(enum qs_format format)
{
    return format == QS_E4M3 || format == QS_E8M0;
}

/* Whether a code under a zero scale shows that something was lost. A quantizer that divides zeros
 * by their amax leaves NaN, or saturates that to the largest code. */
QS_INLINE bool qs_is_evidence(enum qs_format format, uint32_t code)
{
    float value = qs_decode(format, code);
    return value != 0 && qs_is_finite(value) && !(format == QS_E4M3 && value == 448) &&
           !(format == QS_E5M2 && value == 57344);
}

/* Whether a code was surely made under a scale that was not zero. Dividing by a scale that has
 * underflowed leaves zeros, NaN or the largest codes. A nibble of an integer weight may be half of
 * any of those, or a zero point of 8. */
QS_INLINE bool qs_is_real_code(enum qs_format format, uint32_t code)
{
    if (format == QS_INT4)
        return code % 8 != 0 && code % 8 != 7 && code != 0xE;
    if (format == QS_E2M1)
        return code % 8 != 0 && code % 8 != 7;
    return qs_is_evidence(format, format == QS_E4M3 || format == QS_E5M2 ? code & 0x7F : code);
}

/* Some underflow is the price of a narrow scale. */
QS_INLINE bool qs_is_much_underflow(uint64_t blocks, uint64_t among)
{
    return blocks >= 4 && 100 * blocks >= 5 * among;
}

QS_INLINE float qs_scale_ratio(float one, float other)
{
    return one < other ? one / other : other / one;
}

/* Nearer than this, a stale shard's peak cannot be told from the largest code. */
QS_INLINE bool qs_may_be_stale(float one_scale, float other_scale)
{
    return one_scale > 0 && other_scale > 0 && qs_scale_ratio(one_scale, other_scale) < 0.9F;
}

/* Two E4M3 shards that were requantized to the larger of their scales: that one's still peaks at
 * 448, and the other's at 448 times the ratio, rounded to a code. */
QS_INLINE bool qs_peaks_are_stale(float ratio, float smaller_peak, float larger_peak)
{
    float expected = 448 * ratio, distance = smaller_peak - expected;
    return larger_peak == 448 && 15 * distance <= expected && -15 * distance <= expected;
}

QS_INLINE bool qs_is_within(float value, float target, float share)
{
    return value >= target * (1 - share) && value <= target * (1 + share);
}

/* A scale may have passed through BF16 on one way and not on the other. */
QS_INLINE bool qs_scales_agree(float left, float right)
{
    return qs_is_within(left, right, 1.0F / 200);
}

/* The producer check also compares two ratios of such scales, which may be two roundings apart. */
QS_INLINE bool qs_is_same_scale(float one, float other)
{
    return qs_magnitude(one - other) <= 0.01F * qs_magnitude(other);
}

QS_INLINE bool qs_is_default(float scale)
{
    return qs_is_within(scale, 1, 1e-5F);
}
