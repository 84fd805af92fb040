/* Samples one part of a weight: 64 codes at fixed places, each with its scales. The places are the
 * same in every expert, so that an expert is known again after it has moved. One thread does this.
 */
#pragma once

#include "device/checks/drift/watch.h"
#include "device/common/scale_access.h"

enum { QS_PART_SAMPLES = 64, QS_PARITY_SAMPLES = 32 };

/* With QS_GOLDEN_FRACTION, its multiples spread evenly over a square. */
#define QS_SILVER_FRACTION 0x6A09E667U

/* Engines draw dummy weights evenly from within 0.001 of zero, so the largest is twice the mean.
 * Among as many trained weights it is three times or more. */
#define QS_LARGEST_DUMMY 1e-3F
#define QS_EVEN_SPREAD 2.6F

/* Half of the step below E4M3's largest value. */
#define QS_LARGE_CODE 16.0F

struct qs_part_sample {
    struct qs_part part;
    uint64_t nonzero; /* a bit per code, like `signs` */
    uint64_t large;   /* likewise, for those over QS_LARGE_CODE */
    /* For each scale, how many of its samples differ from the one before. */
    uint8_t variety[QS_WEIGHT_SCALES];
    uint8_t fractional; /* a bit per scale that is not all powers of two */
    bool is_invalid;    /* it holds what another check reports */
    bool is_unscaled;   /* every factor is 1 */
};

QS_INLINE const struct qs_matrices *qs_tensors_of(const struct qs_job *job,
                                                  const struct qs_watched_weight *weight)
{
    return &job->header.watched.tensors[weight->tensor];
}

QS_INLINE uint32_t qs_part_count(const struct qs_job *job, const struct qs_watched_weight *weight)
{
    return qs_tensors_of(job, weight)->stack * weight->bands;
}

QS_INLINE struct qs_part *qs_kept_part(const struct qs_job *job,
                                       const struct qs_watched_weight *weight, uint32_t number)
{
    return &job->header.memory->drift[weight->baseline + 1 + number].part;
}

/* The exponent and 8 bits of the fraction, of a float that is not negative. */
QS_INLINE uint16_t qs_shorten(float value)
{
    return (uint16_t)(qs_bits_of_float(value) >> 15);
}

QS_INLINE float qs_lengthen(uint32_t bits)
{
    return qs_float_of_bits(bits << 15);
}

/* Of a packed byte, the high value. An integer weight may have any width and zero point, so it has
 * only a sign, unless its byte is one of the two usual encodings of zeros. */
QS_INLINE float qs_value_of_element(enum qs_format format, uint32_t element)
{
    if (format != QS_INT4)
        return qs_decode(format, format == QS_E2M1 ? element >> 4 : element);
    return element == 0 || element == 0x88 ? 0.0F : element & 0x80 ? -1.0F : 1.0F;
}

/* The scale of the code at a place. Where the layout is unknown, one from a like place. */
QS_INLINE float qs_scale_of_place(const struct qs_job *job, const struct qs_watched_weight *weight,
                                  uint32_t scale, uint32_t matrix, uint32_t down, uint32_t across)
{
    const struct qs_matrices *codes = qs_tensors_of(job, weight), *scales = &codes[1 + scale];
    if (weight->scaled_slots[scale] == QS_NO_SLOT) {
        const uint8_t *at = qs_element_at(scales, scales->stack > 1 ? matrix : 0, down, across);
        return qs_decode((enum qs_format)scales->format, qs_load_element(scales, at));
    }
    const struct qs_scaled_tensor *scaled = &job->operands[weight->scaled_slots[scale]].scaled;
    uint32_t row = matrix * codes->rows + qs_fraction_of(down, codes->rows);
    return qs_scale_at(scaled, row, qs_fraction_of(across, scaled->columns));
}

QS_COLD void qs_sample_part(const struct qs_job *job, const struct qs_watched_weight *weight,
                            uint32_t number, struct qs_part_sample *to)
{
    const struct qs_matrices *codes = qs_tensors_of(job, weight);
    struct qs_part *part = &to->part;
    uint32_t matrix = number / weight->bands, band = UINT32_MAX / weight->bands;
    uint32_t top = number % weight->bands * band, hash = 0;
    float sum = 0, peak = 0, before[QS_WEIGHT_SCALES] = {0};
    memset(to, 0, sizeof *to);
    to->is_unscaled = true;
    QS_ROLLED
    for (uint32_t i = 0; i < QS_PART_SAMPLES; i++) {
        uint32_t down = top + qs_fraction_of((i + 1) * QS_GOLDEN_FRACTION, band);
        uint32_t across = (i + 1) * QS_SILVER_FRACTION;
        uint32_t code = qs_load_element(codes, qs_element_at(codes, matrix, down, across));
        float factor = 1;
        QS_ROLLED
        for (uint32_t j = 0; j < weight->scales; j++) {
            float scale = qs_scale_of_place(job, weight, j, matrix, down, across);
            uint32_t bits = qs_bits_of_float(scale);
            part->scale_hashes[j] =
                (uint32_t)qs_mix(part->scale_hashes[j], (uint64_t)bits << 16 | i);
            if (i == 0)
                part->exponents[j] = (uint8_t)(bits >> 23);
            to->variety[j] += i && scale != before[j];
            to->fractional |= (bits << 9 != 0) << j;
            to->is_invalid |= scale < 0 && codes->format != QS_INT4;
            factor *= qs_magnitude(before[j] = scale);
        }
        float value = qs_value_of_element((enum qs_format)codes->format, code);
        float decoded = qs_magnitude(value) * factor;
        sum += decoded;
        peak = decoded > peak ? decoded : peak;
        to->is_unscaled &= factor == 1;
        to->nonzero |= (uint64_t)(value != 0) << i;
        to->large |= (uint64_t)(qs_magnitude(value) > QS_LARGE_CODE) << i;
        part->signs |= (uint64_t)(value < 0) << i;
        hash = (uint32_t)qs_mix(hash, (uint64_t)code << 16 | i);
        if (i < QS_PARITY_SAMPLES)
            part->parities |= (qs_bits_set(code) & 1) << i;
        if (i < QS_KEPT_FACTORS)
            part->factors[i] = qs_shorten(factor);
    }
    to->is_invalid |= !qs_is_finite(sum);
    part->code_hash = (uint16_t)hash;
    float mean = sum / QS_PART_SAMPLES;
    part->magnitude = to->is_invalid ? 0 : qs_shorten(mean);
    part->is_dummy = mean < QS_LARGEST_DUMMY && peak <= QS_EVEN_SPREAD * mean;
    part->was_empty = !to->nonzero && !weight->scales;
}
