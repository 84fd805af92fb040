/* The clean path of the check for drift. A block of its own hashes the same few elements of each
 * weight and scale. The slow path is taken only when the hash has changed, and when it has settled
 * again. */
#pragma once

#include "device/checks/non_finite/weights.h"

/* What changes again within this many runs is an activation, or a buffer that layers share. */
enum { QS_SETTLING_RUNS = 2 };

/* The elements are scattered, and their loads can outlast a short op. So a weight that has been
 * steady is hashed only on one run in this many. */
enum { QS_RUNS_PER_WATCH = 4 };

enum qs_watch_news { QS_WEIGHT_CHANGED = 1, QS_MUST_COMPARE = 2 };

/* Places are fractions of 2^32. Multiples of this one spread evenly. */
#define QS_GOLDEN_FRACTION 0x9E3779B9U

QS_INLINE uint32_t qs_fraction_of(uint32_t fraction, uint32_t extent)
{
    return (uint32_t)((uint64_t)fraction * extent >> 32);
}

QS_INLINE const uint8_t *qs_element_at(const struct qs_matrices *tensor, uint32_t matrix,
                                       uint32_t down, uint32_t across)
{
    return tensor->base + (int64_t)matrix * tensor->stack_stride +
           (int64_t)qs_fraction_of(down, tensor->rows) * tensor->row_stride +
           (int64_t)qs_fraction_of(across, tensor->columns) * tensor->column_stride;
}

QS_INLINE uint32_t qs_load_element(const struct qs_matrices *tensor, const uint8_t *at)
{
    struct qs_codes codes = {0, 0, 0, tensor->bytes};
    return qs_load_code(&codes, at);
}

/* Samples step evenly through the rows of the whole stack, and take the halves of a row in turn. */
QS_INLINE const uint8_t *qs_watched_element(const struct qs_watched *watched,
                                            const struct qs_matrices *tensor, uint32_t number)
{
    uint32_t place = number * watched->step;
    return qs_element_at(tensor, qs_fraction_of(place, tensor->stack), place * tensor->stack,
                         number << 31 | number * QS_GOLDEN_FRACTION >> 1);
}

/* This thread's term of the fingerprint. */
QS_INLINE uint32_t qs_hash_watched(const struct qs_watched *watched)
{
    uint32_t threads = 1U << watched->threads_log2, sum = 0;
    QS_FOR_THREADS (thread) {
        uint32_t number = thread >> watched->threads_log2;
        uint32_t samples = number < watched->tensor_count ? watched->samples : 0;
        QS_ROLLED
        for (uint32_t i = thread & (threads - 1); i < samples; i += threads) {
            const struct qs_matrices *tensor = &watched->tensors[number];
            uint32_t code = qs_load_element(tensor, qs_watched_element(watched, tensor, i));
            sum += (uint32_t)qs_mix(qs_mix(code, (uint64_t)(i << 3 | number) << 32), 0);
        }
    }
    return sum;
}

/* A weight's last change restarts the schedule too, if it came too soon after the first to do so.
 * Returns enum qs_watch_news. */
QS_INLINE uint32_t qs_follow_changes(struct qs_watch *watch, uint32_t fingerprint)
{
    bool is_first = !watch->fingerprint, has_changed = fingerprint != watch->fingerprint;
    watch->fingerprint = fingerprint;
    if (is_first)
        return 0;
    if (has_changed) {
        watch->changed_again = watch->unsettled != 0;
        watch->changes += watch->changes < UINT8_MAX;
        watch->unsettled = QS_SETTLING_RUNS;
        watch->is_explained = false;
        return watch->changed_again ? 0 : QS_WEIGHT_CHANGED;
    }
    if (--watch->unsettled)
        return 0;
    return QS_MUST_COMPARE | (watch->changed_again ? QS_WEIGHT_CHANGED : 0);
}

/* A barrier. Returns enum qs_watch_news to the leader, and 0 to the other threads. */
QS_INLINE uint32_t qs_watch_weights(const struct qs_job *job)
{
    struct qs_watch *watch = qs_watch_of(job);
    uint32_t last = watch->fingerprint, unsettled = watch->unsettled, wait = watch->wait;
    bool is_compared = watch->commands == (uint16_t)(qs_commands(job) + 1);
    uint32_t runs = (uint32_t)QS_SHARED(qs_site(job)->runs);
    /* A change that the scan sees is noticed here in the same run, so that it counts once. */
    bool is_its_turn = (runs % QS_RUNS_PER_WATCH == 0) | qs_needs_whole_scan(job, runs);
    if (!qs_any_in_block(is_its_turn | unsettled | wait | !is_compared))
        return 0;
    uint32_t fingerprint = qs_sum_in_block(qs_hash_watched(&job->header.watched)) | 1;
    bool is_steady = fingerprint == last && !unsettled;
    if (!qs_leads_block() || (is_steady && !wait && is_compared))
        return 0;

    uint32_t news = is_steady ? 0 : qs_follow_changes(watch, fingerprint);
    if (wait > 1 && !qs_is_dummy_run(job))
        watch->wait = (uint8_t)--wait;
    if (watch->unsettled)
        return news;
    /* Only the slow path can ask whether the run is armed, so it does that on the schedule. */
    bool has_turn = !last || qs_is_due(job, runs);
    return news | (wait == 1 || (!is_compared && has_turn) ? QS_MUST_COMPARE : 0);
}
