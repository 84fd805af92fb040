/* Numbers for the report's plots and for comparing with a checkpoint. They are no findings. */
#pragma once

#include "device/common/publish.h"
#include "device/common/record.h"
#include "device/format/decode.h"

/* A record's `detail`, which says what `first` and `second` are. */
enum qs_measure { QS_LEAST_AND_LARGEST, QS_CLIPPED_AND_FLUSHED };

struct qs_measure_payload {
    double first, second;
    uint32_t resets;
    uint32_t writer;        /* of the cache, for a KV scale */
    uint16_t folded_head;   /* the head size, if the value includes the softmax scale */
    uint8_t cache_format;   /* enum qs_format */
    bool hides_query_scale; /* as in qs_kv_factors */
    bool is_armed;
};

QS_INLINE void qs_begin_measure(const struct qs_job *job, struct qs_label label, bool is_static,
                                double first, double second, struct qs_record *record)
{
    qs_begin_record(job, 0, 0, record);
    record->element.label = label;
    record->check = QS_A_MEASURE;
    record->severity = QS_NOTE;
    record->detail = QS_LEAST_AND_LARGEST;
    record->is_constant = is_static;
    record->is_cache = false;
    QS_PAYLOAD(measure, record)->first = first;
    QS_PAYLOAD(measure, record)->second = second;
}

/* Half the mailbox is kept for findings. Returns whether there was room. One thread runs this. */
QS_COLD bool qs_post_measure(const struct qs_job *job, struct qs_record *record)
{
    const struct qs_job_header *header = &job->header;
    if (QS_SHARED(header->memory->published) - QS_SHARED(header->mailbox->taken) >=
        QS_MAILBOX_RECORDS / 2)
        return false;
    QS_PAYLOAD(measure, record)->resets = QS_SHARED(header->mailbox->resets);
    QS_PAYLOAD(measure, record)->is_armed = qs_is_armed(job);
    return qs_post(job, record);
}

/* Once for each operand of a site. */
QS_COLD void qs_measure_once(const struct qs_job *job, uint32_t index, struct qs_label label,
                             bool is_static, enum qs_measure measure, double first, double second)
{
    struct qs_site_memory *site = qs_site(job);
    if (site->measured >> index & 1)
        return;
    struct qs_record record;
    qs_begin_measure(job, label, is_static, first, second, &record);
    record.detail = (uint8_t)measure;
    if (qs_post_measure(job, &record))
        site->measured |= 1U << index;
}

/* A key's low bits say that its value has been met, and that it has been posted. */
enum { QS_KEY_MET = 1, QS_KEY_POSTED = 2, QS_KEY_OF_DYNAMIC = QS_KEY_POSTED };

/* The last bits of a quotient differ between kernels, so they are left out. */
QS_INLINE uint16_t qs_key_of_range(bool is_armed, double least, double largest)
{
    uint64_t range = (uint64_t)(qs_bits_of_float((float)least) >> 10) << 32 |
                     qs_bits_of_float((float)largest) >> 10;
    return (uint16_t)(qs_mix(qs_mix(range, 0), is_armed) << 2 | QS_KEY_MET);
}

/* Each command has every scale measured again. */
QS_INLINE uint16_t *qs_followed_key(const struct qs_job *job, uint32_t number)
{
    struct qs_followed_scales *followed = &qs_site(job)->followed;
    uint8_t commands = (uint8_t)qs_commands(job);
    if (followed->commands != commands) {
        followed->commands = commands;
        followed->measures = 0;
        for (int i = 0; i < QS_FOLLOWED_SCALES; i++)
            followed->keys[i] = followed->keys[i] == QS_KEY_OF_DYNAMIC ? QS_KEY_OF_DYNAMIC : 0;
    }
    return &followed->keys[number % QS_FOLLOWED_SCALES];
}

/* Posts the site's scale of this number if it has changed. Some are calibrated on the fly, so there
 * is a limit. Returns false if it must be tried again. */
QS_COLD bool qs_follow_scale(const struct qs_job *job, uint32_t number, struct qs_record *record)
{
    enum { MOST_MEASURES = 32 };
    const struct qs_measure_payload *range = QS_PAYLOAD(measure, record);
    uint16_t *last = qs_followed_key(job, number);
    uint16_t key = qs_key_of_range(qs_is_armed(job), range->first, range->second) | QS_KEY_POSTED;
    if (*last == key || qs_site(job)->followed.measures == MOST_MEASURES)
        return true;
    if (!qs_post_measure(job, record))
        return false;
    *last = key;
    qs_site(job)->followed.measures++;
    return true;
}

/* For an input scale. A GEMM's rule cannot say that it is static, but one value that is met twice
 * running is taken to be, unless the scale has ever changed at consecutive checks. */
QS_COLD void qs_follow_input_scale(const struct qs_job *job, uint32_t number, struct qs_label label,
                                   bool is_static, double least, double largest)
{
    struct qs_memory *memory = job->header.memory;
    bool is_armed = qs_is_armed(job);
    uint16_t *last = qs_followed_key(job, number), key = qs_key_of_range(is_armed, least, largest);
    uint32_t before = *last & ~QS_KEY_POSTED;
    if (is_static && before && before != key &&
        before != qs_key_of_range(!is_armed, least, largest))
        memory->recalibrated_step = (uint32_t)QS_SHARED(memory->counters[QS_STEPS]);
    if (!is_static && before != key) {
        bool was_steady = !*last || (*last & QS_KEY_MET && *last & QS_KEY_POSTED);
        *last = was_steady && least == largest ? key : (uint16_t)QS_KEY_OF_DYNAMIC;
        return;
    }
    struct qs_record record;
    qs_begin_measure(job, label, true, least, largest, &record);
    qs_follow_scale(job, number, &record);
}
