/* The tally and the finding that the recomputations of GEMMs, MoE ops and attention share. */
#pragma once

#include "device/common/record.h"
#include "device/format/decode.h"

struct qs_wrong_samples {
    uint64_t first; /* the inverted index, above the bits of the float that was expected there */
    uint32_t worst; /* the bits of a float */
    uint32_t count;
};

struct qs_recomputed_payload {
    struct qs_difference difference;
    double worst;
};

QS_INLINE uint64_t qs_sample_key(uint32_t index, float expected)
{
    return (uint64_t)~index << 32 | qs_bits_of_float(expected);
}

QS_INLINE void qs_add_wrong_sample(struct qs_wrong_samples *wrong, uint64_t key, float error)
{
    qs_add(&wrong->count, 1);
    qs_raise(&wrong->first, key);
    qs_raise(&wrong->worst, qs_bits_of_float(error));
}

/* Before arming, an autotuner tries kernels that it then turns down, and a warm-up's plan need not
 * fit its lengths. */
QS_INLINE bool qs_has_wrong_samples(const struct qs_job *job, const struct qs_wrong_samples *wrong)
{
    return wrong->count && qs_is_armed(job);
}

QS_INLINE uint32_t qs_first_wrong_index(const struct qs_wrong_samples *wrong)
{
    return ~(uint32_t)(wrong->first >> 32);
}

/* `found` is what the op wrote at the first wrong index, and `tried` counts all the samples. */
QS_INLINE void qs_begin_wrong_record(const struct qs_job *job, uint32_t index,
                                     const struct qs_wrong_samples *wrong, float found,
                                     uint32_t tried, struct qs_record *record)
{
    qs_begin_record(job, index, qs_first_wrong_index(wrong), record);
    struct qs_recomputed_payload *payload = QS_PAYLOAD(recomputed, record);
    record->count = wrong->count;
    payload->difference.found = found;
    payload->difference.expected = qs_float_of_bits((uint32_t)wrong->first);
    payload->difference.among = tried;
    payload->worst = qs_float_of_bits(wrong->worst);
}
