/* A sample of a dense or grouped GEMM's outputs, computed again in FP32 from its quantized
 * operands. A block takes one output at a time. */
#pragma once

#include "device/common/activations.h"
#include "device/common/wrong_samples.h"

enum { QS_PRODUCT_SAMPLES = 128 };

#define QS_GEMM_WARNING 0.02F
#define QS_GEMM_ERROR 0.1F

/* Their slot is labelled as the output. */
struct qs_gemm_args {
    struct qs_activations activations;
    struct qs_scaled_tensor weight;
    struct qs_grid bias;  /* a row for each matrix */
    uint32_t short_sums;  /* how many terms the tensor cores may add up with few bits */
    uint16_t generation;  /* of the GPU */
    bool sums_rows;       /* the sum runs down the weight's rows, and not along one */
    bool quantizes_input; /* the op has rounded each term's input to E4M3 */
};

struct qs_gemm_tally {
    struct qs_wrong_samples wrong;
};

struct qs_gemm_payload {
    struct qs_recomputed_payload recomputed;
};

/* Where the search for a live row starts and how it steps, and the column. */
struct qs_place_in_output {
    int64_t start;
    int32_t step;
    uint32_t column;
};

/* Tiles that are cut short go wrong most, so the corners come first, then the last row and the last
 * column, and then the rows in front of gaps, which end the experts' groups. The rest move from run
 * to run. */
QS_INLINE struct qs_place_in_output qs_sample_place(uint32_t columns, uint64_t run, uint32_t sample)
{
    uint64_t random = qs_mix(qs_mix(run, 0), qs_mix(sample, 1));
    struct qs_place_in_output place = {(uint32_t)random, sample < 24 ? -1 : QS_SCATTERING_STEP,
                                       (uint32_t)(random >> 32) % columns};
    if (sample < 4) {
        place.start = sample & 1 ? 0 : -1;
        place.step = sample & 1 ? 1 : -1;
        place.column = sample & 2 ? 0 : columns - 1;
    } else if (sample < 8) {
        place.start = -1;
    } else if (sample < 12) {
        place.column = columns - 1;
    }
    return place;
}

struct qs_sums {
    float terms, magnitudes, squares;
};

QS_INLINE void qs_add_term(struct qs_sums *sums, float term)
{
    sums->terms += term;
    sums->magnitudes += qs_magnitude(term);
    sums->squares += term * term;
}

/* A scale that the kernel would cut to its exponent is the scale check's to report. NaN keeps the
 * output from being judged too. */
QS_INLINE float qs_valid_scale(const struct qs_gemm_args *product,
                               const struct qs_scaled_tensor *scaled, const uint8_t *scales,
                               uint32_t column)
{
    float scale = qs_scale_of_column(scaled, scales, column);
    bool is_cut =
        qs_cuts_scales(scaled, product->generation) && qs_bits_of_float(scale) & QS_FRACTION_BITS;
    return is_cut ? qs_float_of_bits(QS_FLOAT_NAN) : scale;
}

/* A row of a factor. Finding it takes several divisions. */
struct qs_factor_row {
    const uint8_t *codes, *scales;
};

QS_INLINE struct qs_factor_row qs_factor_row_at(const struct qs_scaled_tensor *scaled, uint32_t row,
                                                uint32_t row_of_scales)
{
    struct qs_factor_row found = {qs_row_at(&scaled->data, row),
                                  qs_scales_of_row(scaled, row_of_scales)};
    return found;
}

/* Up to a chunk's worth of terms from `term` on, which share their input scale. `w` is the weight's
 * row, unless the sum runs down its rows. */
QS_INLINE void qs_add_terms(const struct qs_gemm_args *product, const struct qs_product_row *row,
                            struct qs_factor_row x, struct qs_factor_row w, uint32_t column,
                            uint32_t term, struct qs_sums *sums)
{
    const struct qs_scaled_tensor *input = &product->activations.input, *weight = &product->weight;
    uint32_t count = qs_least(QS_CHUNK_BYTES, input->columns - term);
    float scale = row->routing * row->alpha * qs_valid_scale(product, input, x.scales, term);
    if (product->sums_rows) {
        uint32_t first_row = row->matrix * weight->matrix_rows;
        QS_ROLLED
        for (uint32_t i = term; i < term + count; i++) {
            w = qs_factor_row_at(weight, first_row + i, first_row + i);
            qs_add_term(sums, qs_value_in_row(&input->data, x.codes, i) *
                                  qs_value_in_row(&weight->data, w.codes, column) * scale *
                                  qs_valid_scale(product, weight, w.scales, column));
        }
        return;
    }
    scale *= qs_valid_scale(product, weight, w.scales, term);
    if (qs_comes_first(input->data.format == QS_E4M3 && weight->data.format == QS_E4M3)) {
        struct qs_chunk xs = qs_load_bytes(x.codes + term, count),
                        ws = qs_load_bytes(w.codes + term, count);
        QS_UNROLL
        for (int i = 0; i < QS_CHUNK_BYTES; i++)
            qs_add_term(sums, qs_decode(QS_E4M3, qs_byte_of(xs, i)) *
                                  qs_decode(QS_E4M3, qs_byte_of(ws, i)) * scale);
        return;
    }
    QS_ROLLED
    for (uint32_t i = term; i < term + count; i++)
        qs_add_term(sums, qs_value_in_row(&input->data, x.codes, i) *
                              qs_value_in_row(&weight->data, w.codes, i) * scale);
}

/* This thread's part of one output. */
QS_INLINE struct qs_sums qs_sum_terms(const struct qs_gemm_args *product,
                                      const struct qs_product_row *row, uint32_t column)
{
    enum { STEP = QS_THREADS * QS_CHUNK_BYTES };
    const struct qs_scaled_tensor *input = &product->activations.input, *weight = &product->weight;
    uint32_t weight_row = row->matrix * weight->matrix_rows + (product->sums_rows ? 0 : column);
    struct qs_factor_row w = qs_factor_row_at(weight, weight_row, weight_row);
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t term = thread * QS_CHUNK_BYTES; term < weight->columns; term += STEP)
            qs_prefetch(w.codes + (uint64_t)term * weight->data.bits / 8);
    }
    struct qs_factor_row x = qs_factor_row_at(input, row->input, row->input_scale);
    struct qs_sums sums = {0, 0, 0};
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t term = thread * QS_CHUNK_BYTES; term < input->columns; term += STEP)
            qs_add_terms(product, row, x, w, column, term, &sums);
    }
    return sums;
}

/* A sum may cancel to nothing, so the error is held to the size that its terms would give it if
 * their signs were random. What rounding explains is taken off: Hopper's tensor cores cut each term
 * to 13 bits under the sum's exponent, which adds up as far as the terms share a sign. Rounding to
 * E4M3 moves a term by 2.7% on average, and six times that is allowed for the sum. */
QS_INLINE float qs_product_error(const struct qs_gemm_args *product, struct qs_sums sums,
                                 float expected, float found)
{
    float size = qs_square_root(sums.squares), span = (float)product->short_sums;
    size = qs_magnitude(sums.terms) > size ? qs_magnitude(sums.terms) : size;
    float agreement = sums.magnitudes > 0 ? qs_magnitude(sums.terms) / sums.magnitudes : 0;
    float rounding = size * 0x1p-13F * (span * agreement + 2 * qs_square_root(span)) +
                     (product->activations.output.format == QS_FP16 ? 0x1p-24F : 0x1p-60F) +
                     (product->quantizes_input ? 0.16F * qs_square_root(sums.squares) : 0);
    float excess = qs_magnitude(found - expected) - rounding;
    size = qs_magnitude(expected) > size ? qs_magnitude(expected) : size;
    return excess <= 0 ? 0 : excess / (size > 0 ? size : excess);
}

/* Run by one whole block. Returns, to its leader, whether the output is wrong. */
QS_INLINE bool qs_recompute_output(const struct qs_gemm_args *product,
                                   const struct qs_product_row *row, uint32_t column,
                                   struct qs_gemm_tally *errors)
{
    const struct qs_activations *activations = &product->activations;
    const struct qs_grid *biases = &product->bias;
    float found = qs_output_at(activations, row->output, column);
    float bias = biases->base ? row->routing *
                                    qs_value_in_row(biases, qs_row_at(biases, row->matrix), column)
                              : 0;
    struct qs_sums sums = qs_sum_terms(product, row, column);
    sums.terms = qs_sum_in_block(sums.terms);
    sums.magnitudes = qs_sum_in_block(sums.magnitudes);
    sums.squares = qs_sum_in_block(sums.squares);

    float expected = sums.terms + bias, error = qs_product_error(product, sums, expected, found);
    /* What is not finite is the scan's to report. */
    if (!qs_leads_block() || !qs_is_finite(sums.squares + expected + found) ||
        !(error > QS_GEMM_WARNING))
        return false;
    uint32_t place = row->output * activations->output_columns + column;
    qs_add_wrong_sample(&errors->wrong, qs_sample_key(place, expected), error);
    return true;
}

QS_INLINE bool qs_gemm_precheck(const struct qs_job *job, uint32_t index, struct qs_share share)
{
    (void)job, (void)index, (void)share;
    return true;
}

QS_COLD bool qs_gemm_run(const struct qs_job *job, uint32_t index, struct qs_share share,
                         struct qs_gemm_tally *errors)
{
    const struct qs_gemm_args *product = QS_ARGS(gemm, job, index);
    bool is_wrong = false;
    for (uint32_t sample = share.first; sample < QS_PRODUCT_SAMPLES; sample += share.step) {
        struct qs_place_in_output at =
            qs_sample_place(product->activations.output_columns, qs_this_run(job), sample);
        struct qs_product_row row;
        if (!qs_find_live_row(job, &product->activations, at.start, at.step, &row))
            break;
        is_wrong |= qs_recompute_output(product, &row, at.column, errors);
    }
    return is_wrong;
}

QS_COLD bool qs_gemm_report(const struct qs_job *job, uint32_t index, struct qs_gemm_tally *errors)
{
    if (!qs_has_wrong_samples(job, &errors->wrong))
        return false;

    const struct qs_activations *activations = &QS_ARGS(gemm, job, index)->activations;
    uint32_t first = qs_first_wrong_index(&errors->wrong);
    uint32_t columns = activations->output_columns;
    float worst = qs_float_of_bits(errors->wrong.worst);
    struct qs_record record;
    qs_begin_wrong_record(job, index, &errors->wrong,
                          qs_output_at(activations, first / columns, first % columns),
                          QS_PRODUCT_SAMPLES, &record);
    record.check = QS_CHECK_GEMM;
    record.kind = QS_FOUND_GEMM_ERROR;
    record.severity = worst > QS_GEMM_ERROR ? QS_ERROR : QS_WARNING;
    return qs_publish(job, &record);
}
