/* Chooses the rows of a sample. The block draws candidates among the live items, and one for each
 * expert that has no row yet. It measures them, and its leader picks among those that are finite
 * and not all zero. */
#pragma once

#include "device/recorder/routes.h"

enum { QS_WARP_THREADS = 32, QS_WARP_BYTES = QS_WARP_THREADS * QS_CHUNK_BYTES };

QS_INLINE struct qs_recorded_site *qs_recorded(const struct qs_job *job)
{
    return &job->header.recorder->sites[job->header.site];
}

QS_INLINE uint32_t *qs_coverage_word(const struct qs_job *job, uint32_t expert)
{
    return &job->header.recorder->coverage[qs_recorded(job)->coverage - 1 + expert / 32];
}

QS_INLINE bool qs_lacks_row(const struct qs_job *job, int32_t expert)
{
    return (uint32_t)expert < qs_recording_of(job)->shape.stack &&
           !(*qs_coverage_word(job, (uint32_t)expert) >> expert % 32 & 1);
}

/* A barrier. Returns the last live item plus one, or 0. The draw differs from run to run, so a row
 * that is of no use does not stand in the way for ever. */
QS_INLINE uint32_t qs_draw_items(const struct qs_job *job)
{
    const struct qs_recording *args = qs_recording_of(job);
    struct qs_recorder *recorder = job->header.recorder;
    QS_FOR_THREADS (thread) {
        if (thread < QS_MAX_CANDIDATES)
            recorder->drawn[thread] = 0;
        QS_ROLLED
        for (uint32_t expert = thread; expert < args->shape.stack; expert += QS_THREADS)
            recorder->drawn_for_expert[expert] = 0;
    }
    qs_wait_for_block();

    uint64_t seed = qs_mix(qs_this_run(job), job->header.site);
    uint32_t end = 0;
    struct qs_route route;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t item = thread; item < args->rows.positions; item += QS_THREADS) {
            if (!qs_route_item(job, item, &route))
                continue;
            uint64_t lot = qs_mix(qs_mix(seed, item), 0) << 32 | (item + 1);
            end = qs_most(end, item + 1);
            qs_raise(&recorder->drawn[item % args->candidates], lot);
            QS_ROLLED
            for (uint32_t i = 0; i < args->shape.row_experts; i++)
                if (qs_lacks_row(job, route.experts[i]))
                    qs_raise(&recorder->drawn_for_expert[route.experts[i]], lot);
        }
    }
    return qs_max_in_block(end);
}

/* By the leader. Returns how many there are. The last live item comes first, in place of the one
 * that was drawn among its kind. */
QS_INLINE uint32_t qs_list_candidates(const struct qs_job *job, uint32_t last)
{
    const struct qs_recording *args = qs_recording_of(job);
    struct qs_recorder *recorder = job->header.recorder;
    uint32_t count = 0;
    QS_ROLLED
    for (uint32_t i = 0; i < args->candidates && qs_recorded(job)->rows < args->wanted_rows; i++) {
        uint32_t drawn =
            i ? (uint32_t)QS_SHARED(recorder->drawn[(last + i) % args->candidates]) : last + 1;
        struct qs_candidate candidate = {drawn - 1, {0, 0, 0}, 0, -1};
        if (drawn)
            recorder->candidates[count++] = candidate;
    }
    uint32_t room = count + args->most_rows;
    QS_ROLLED
    for (uint32_t expert = 0; expert < args->shape.stack && count < room; expert++) {
        uint32_t drawn = (uint32_t)QS_SHARED(recorder->drawn_for_expert[expert]);
        struct qs_candidate candidate = {drawn - 1, {0, 0, 0}, 0, (int32_t)expert};
        if (drawn)
            recorder->candidates[count++] = candidate;
    }
    return count;
}

/* The largest magnitude among the next bytes, which is not finite if any of them is not. */
QS_INLINE float qs_chunk_peak(const struct qs_grid *grid, const uint8_t *at, uint32_t bytes)
{
    struct qs_chunk chunk = qs_load_bytes(at, bytes);
    return qs_decode((enum qs_format)grid->format, qs_amax_of_chunks(grid, &chunk, 1));
}

/* Without their signs, floats sort as their bits do, and those that are not finite come last. */
QS_INLINE uint32_t qs_higher_peak(uint32_t peak, float value)
{
    return qs_most(peak, qs_bits_of_float(qs_magnitude(value)));
}

/* One lane's part of the largest magnitude in a row of the output. */
QS_COLD uint32_t qs_measure_output(const struct qs_recording *args, uint32_t number, uint32_t lane)
{
    const struct qs_grid *output = &args->rows.output;
    uint32_t bytes = args->shape.columns * (output->bits / 8), peak = 0;
    QS_ROLLED
    for (uint32_t split = 0; split < args->rows.splits; split++) {
        const uint8_t *row = qs_row_at(output, split * args->rows.output_rows + number);
        QS_ROLLED
        for (uint32_t at = lane * QS_CHUNK_BYTES; at < bytes; at += QS_WARP_BYTES)
            peak = qs_higher_peak(peak, qs_chunk_peak(output, row + at, bytes - at));
    }
    return peak;
}

/* One lane's part of a candidate's `peak`. `others` is the peak of what else must be finite. */
QS_COLD uint32_t qs_measure_row(const struct qs_recording *args,
                                const struct qs_candidate *candidate, uint32_t lane,
                                uint32_t others)
{
    const struct qs_scaled_tensor *input = &args->rows.input;
    const uint8_t *row = qs_row_at(&input->data, candidate->at.input);
    uint32_t bytes = (uint32_t)qs_part_bytes(&args->shape, QS_PART_INPUT), peak = 0;
    QS_ROLLED
    for (uint32_t at = lane * QS_CHUNK_BYTES; at < bytes; at += QS_WARP_BYTES) {
        float scale = qs_scale_at(input, candidate->at.input_scale, at * 8 / input->data.bits);
        peak = qs_higher_peak(peak, qs_chunk_peak(&input->data, row + at, bytes - at) * scale);
    }
    QS_ROLLED
    for (uint32_t i = lane; i < qs_blocks_across(input); i += QS_WARP_THREADS)
        others = qs_higher_peak(
            others, qs_scale_at(input, candidate->at.input_scale, i * input->block_columns));
    return others < QS_FLOAT_INF ? peak : others;
}

/* A barrier. A warp takes one candidate at a time. */
QS_INLINE void qs_measure_candidates(const struct qs_job *job, uint32_t count)
{
    struct qs_candidate *candidates = job->header.recorder->candidates;
    struct qs_route route;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = thread; i < count; i += QS_THREADS) {
            if (qs_route_item(job, candidates[i].item, &route))
                candidates[i].at = route.at;
            else
                candidates[i].peak = QS_FLOAT_NAN;
        }
    }
    qs_wait_for_block();
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = thread / QS_WARP_THREADS; i < count; i += QS_THREADS / QS_WARP_THREADS) {
            const struct qs_recording *args = qs_recording_of(job);
            uint32_t lane = thread % QS_WARP_THREADS;
            uint32_t output =
                job->header.closes ? qs_measure_output(args, candidates[i].at.output, lane) : 0;
            uint32_t peak = qs_measure_row(args, &candidates[i], lane, output);
            qs_raise(&candidates[i].peak, peak);
        }
    }
    qs_wait_for_block();
}

/* A barrier. For rows that were chosen before the op had written them. */
QS_INLINE bool qs_chosen_outputs_are_finite(const struct qs_job *job, uint32_t rows)
{
    bool is_bad = false;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t i = thread / QS_WARP_THREADS; i < rows; i += QS_THREADS / QS_WARP_THREADS)
            is_bad |=
                qs_measure_output(qs_recording_of(job), job->header.recorder->chosen[i].output,
                                  thread % QS_WARP_THREADS) >= QS_FLOAT_INF;
    }
    return !qs_any_in_block(is_bad);
}

/* 0 for a row of no use. Zeros going in say nothing about a weight. */
QS_INLINE uint32_t qs_usable_peak(struct qs_candidate *candidate)
{
    uint32_t peak = QS_SHARED(candidate->peak);
    return peak < QS_FLOAT_INF ? peak : 0;
}

/* Adds a candidate to the `count` that are chosen, if it is still of use. Returns the new count. */
QS_COLD uint32_t qs_choose(const struct qs_job *job, struct qs_candidate *candidate, uint32_t count)
{
    const struct qs_recording *args = qs_recording_of(job);
    struct qs_recorded_site *site = qs_recorded(job);
    struct qs_route route;
    bool is_wanted = candidate->expert < 0 ? site->rows < args->wanted_rows
                                           : qs_lacks_row(job, candidate->expert);
    if (!is_wanted || count == args->most_rows || !qs_usable_peak(candidate) ||
        !qs_route_item(job, candidate->item, &route))
        return count;
    QS_SHARED(candidate->peak) = 0;
    site->rows += candidate->expert < 0;
    QS_ROLLED
    for (uint32_t i = 0; i < args->shape.row_experts; i++) {
        if (!qs_lacks_row(job, route.experts[i]))
            continue;
        *qs_coverage_word(job, (uint32_t)route.experts[i]) |= 1U << route.experts[i] % 32;
        site->experts++;
    }
    job->header.recorder->chosen[count].item = candidate->item;
    job->header.recorder->chosen[count].output = route.at.output;
    return count + 1;
}

/* By the leader. Returns how many it has chosen. The last live row is in a tile that may be cut
 * short, and only the largest row may reach an activation's limit, so those two go first. */
QS_INLINE uint32_t qs_choose_rows(const struct qs_job *job, uint32_t candidate_count)
{
    struct qs_candidate *candidates = job->header.recorder->candidates, *largest = candidates;
    QS_ROLLED
    for (uint32_t i = 1; i < candidate_count && candidates[i].expert < 0; i++)
        if (qs_usable_peak(&candidates[i]) > qs_usable_peak(largest))
            largest = &candidates[i];
    uint32_t count = qs_choose(job, largest, qs_choose(job, candidates, 0));
    QS_ROLLED
    for (uint32_t i = 1; i < candidate_count; i++)
        count = qs_choose(job, &candidates[i], count);
    return count;
}
