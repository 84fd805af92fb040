/* Works one sample of attention out in FP32, with an online softmax, and adds up along the way how
 * far a healthy kernel's rounding could move it. Each thread takes whole keys. */
#pragma once

#include "device/checks/attention/sample.h"
#include "device/format/decode.h"

struct qs_head_part {
    float value[QS_HEAD_PART];
};

/* `format` and `bytes` are constants, so each use is straight code. */
QS_INLINE struct qs_head_part qs_decode_head_part(const uint8_t *at, enum qs_format format,
                                                  int bytes)
{
    struct qs_head_part part;
    QS_UNROLL
    for (int i = 0; i < QS_HEAD_PART; i++) {
        uint64_t word = ((const uint64_t *)at)[i * bytes / 8] >> i * bytes % 8 * 8;
        part.value[i] = qs_decode(format, (uint32_t)word & UINT32_MAX >> (32 - 8 * bytes));
    }
    return part;
}

QS_INLINE struct qs_head_part qs_load_head_part(const struct qs_heads *tensor, const uint8_t *head,
                                                uint32_t column)
{
    const uint8_t *at = head + (size_t)column * tensor->bytes;
    switch (tensor->format) {
    case QS_E4M3:
        return qs_decode_head_part(at, QS_E4M3, 1);
    case QS_E5M2:
        return qs_decode_head_part(at, QS_E5M2, 1);
    case QS_FP16:
        return qs_decode_head_part(at, QS_FP16, 2);
    case QS_BF16:
        return qs_decode_head_part(at, QS_BF16, 2);
    default:
        return qs_decode_head_part(at, QS_FP32, 4);
    }
}

QS_INLINE float qs_norm_of_part(const struct qs_head_part *part)
{
    float squares = 0;
    QS_UNROLL
    for (int i = 0; i < QS_HEAD_PART; i++)
        squares += part->value[i] * part->value[i];
    return qs_square_root(squares);
}

/* To the nearest, saturating. Adding a number whose last bit is one step of E4M3 does the rounding.
 */
QS_INLINE float qs_round_to_e4m3(float value)
{
    float size = qs_magnitude(value) > 448 ? 448 : qs_magnitude(value);
    float binade = qs_float_of_bits(qs_bits_of_float(size) & QS_FLOAT_INF);
    float large = (binade > 0x1p-6F ? binade : 0x1p-6F) * 0x1p20F;
    size = (size + large) - large;
    return value < 0 ? -size : size;
}

/* Sums over keys. A key's weight is e to the power of its logit less `largest`, and a value's size
 * is the norm of its sampled columns. */
struct qs_softmax_sums {
    float largest;
    float weights;
    struct qs_head_part values;
    float sizes, squared_sizes; /* of the weighted values */
    float squared_doubts;       /* a doubt is how far rounding in its logit may move a weight */
    float squared_doubted_sizes;
    float flushed_sizes; /* what E4M3 may lose of the weights that are subnormal in it */
};

QS_INLINE void qs_raise_largest(struct qs_softmax_sums *sums, float logit)
{
    if (!(logit > sums->largest))
        return;
    float factor = qs_exponential(sums->largest - logit);
    sums->largest = logit;
    sums->weights *= factor;
    QS_UNROLL
    for (int i = 0; i < QS_HEAD_PART; i++)
        sums->values.value[i] *= factor;
    sums->sizes *= factor;
    sums->flushed_sizes *= factor;
    sums->squared_sizes *= factor * factor;
    sums->squared_doubts *= factor * factor;
    sums->squared_doubted_sizes *= factor * factor;
}

/* `doubt` is how far rounding may have moved the kernel's logit. */
QS_INLINE void qs_add_key(struct qs_softmax_sums *sums, float logit, float doubt,
                          const struct qs_head_part *value)
{
    qs_raise_largest(sums, logit);
    float weight = qs_exponential(logit - sums->largest), size = qs_norm_of_part(value);
    doubt = qs_exponential(logit + doubt - sums->largest) - weight;
    sums->weights += weight;
    QS_UNROLL
    for (int i = 0; i < QS_HEAD_PART; i++)
        sums->values.value[i] += weight * value->value[i];
    sums->sizes += weight * size;
    sums->flushed_sizes += (weight >= 0x1p-6F ? 0 : weight > 0x1p-10F ? 0x1p-10F : weight) * size;
    sums->squared_sizes += weight * size * (weight * size);
    sums->squared_doubts += doubt * doubt;
    sums->squared_doubted_sizes += doubt * size * (doubt * size);
}

struct qs_dot_product {
    float terms, squares;
};

QS_COLD struct qs_dot_product qs_multiply_heads(const struct qs_heads *queries,
                                                const uint8_t *query, const struct qs_heads *keys,
                                                const uint8_t *key, bool rounds_query)
{
    struct qs_dot_product product = {0, 0};
    QS_ROLLED
    for (uint32_t column = 0; column < queries->width; column += QS_HEAD_PART) {
        struct qs_head_part left = qs_load_head_part(queries, query, column);
        struct qs_head_part right = qs_load_head_part(keys, key, column);
        if (rounds_query) {
            QS_UNROLL
            for (int i = 0; i < QS_HEAD_PART; i++)
                left.value[i] = qs_round_to_e4m3(left.value[i]);
        }
        QS_UNROLL
        for (int i = 0; i < QS_HEAD_PART; i++) {
            float term = left.value[i] * right.value[i];
            product.terms += term;
            product.squares += term * term;
        }
    }
    return product;
}

/* Kernels round scaled queries or keys to 16 bits. FP8 tensor cores also cut each term to 13 bits
 * under the sum's exponent, which adds up as far as the terms share a sign. */
QS_INLINE float qs_doubt_of_product(const struct qs_attention *op, struct qs_dot_product product)
{
    float root = qs_square_root(product.squares), sum = qs_magnitude(product.terms);
    if (op->key.bytes > 1)
        return 0x1p-8F * root + 0x1p-10F * sum;
    return 0x1p-7F * root + 0x1p-14F * (float)(op->key.width + op->latent_query.width) * sum;
}

/* Returns false if the page table has no such key. */
QS_INLINE bool qs_attend_to_key(const struct qs_job *job, const struct qs_attention *op,
                                const struct qs_attention_sample *sample, uint32_t token,
                                float scale, bool rounds_query, struct qs_softmax_sums *sums)
{
    int64_t page = token / op->key.page_size;
    page = op->key.is_cache ? qs_page_of(job, sample->sequence, page) : page;
    if (page < 0 || page >= op->key.pages)
        return false;
    uint32_t head = sample->head / (op->query.heads / op->key.heads);
    token %= op->key.page_size;
    const uint8_t *value = qs_head_in_page(&op->value, (uint32_t)page, token, head);
    qs_prefetch(value + (size_t)sample->column * op->value.bytes);
    struct qs_dot_product product = qs_multiply_heads(
        &op->query, qs_head_of_token(&op->query, sample->row, sample->head), &op->key,
        qs_head_in_page(&op->key, (uint32_t)page, token, head), rounds_query);
    if (op->latent_query.base) {
        struct qs_dot_product latent = qs_multiply_heads(
            &op->latent_query, qs_head_of_token(&op->latent_query, sample->row, sample->head),
            &op->value, value, rounds_query);
        product.terms += latent.terms;
        product.squares += latent.squares;
    }

    float logit = scale * product.terms, doubt = scale * qs_doubt_of_product(op, product);
    if (op->soft_cap > 0) {
        logit = op->soft_cap * (1 - 2 / (qs_exponential(2 * logit / op->soft_cap) + 1));
        doubt += 0x1p-10F * qs_magnitude(logit); /* GPUs approximate tanh */
    }
    struct qs_head_part part = qs_load_head_part(&op->value, value, sample->column);
    qs_add_key(sums, logit, doubt, &part);
    return true;
}

/* A barrier. Flipping bits puts floats in the order of integers. */
QS_INLINE float qs_largest_in_block(float value)
{
    uint32_t bits = qs_bits_of_float(value);
    bits = qs_max_in_block(bits >> 31 ? ~bits : bits | 1U << 31);
    return qs_float_of_bits(bits >> 31 ? bits & INT32_MAX : ~bits);
}

/* A barrier, after which every thread has the sums. They start empty but for `largest`, and are not
 * finite if a key is not, or is missing. */
QS_COLD void qs_attend_to_keys(const struct qs_job *job, const struct qs_attention *op,
                               const struct qs_attention_sample *sample, float scale,
                               bool rounds_query, struct qs_softmax_sums *total)
{
    struct qs_softmax_sums sums;
    memset(&sums, 0, sizeof sums);
    sums.largest = total->largest;
    QS_FOR_THREADS (thread) {
        QS_ROLLED
        for (uint32_t token = sample->first_key + thread; token < sample->end_key;
             token += QS_THREADS) {
            if (!qs_attend_to_key(job, op, sample, token, scale, rounds_query, &sums)) {
                sums.weights = qs_float_of_bits(QS_FLOAT_NAN);
                break;
            }
        }
    }
    qs_raise_largest(&sums, qs_largest_in_block(sums.largest));
    total->largest = sums.largest;
    total->weights = qs_sum_in_block(sums.weights);
    QS_UNROLL
    for (int i = 0; i < QS_HEAD_PART; i++)
        total->values.value[i] = qs_sum_in_block(sums.values.value[i]);
    total->sizes = qs_sum_in_block(sums.sizes);
    total->flushed_sizes = qs_sum_in_block(sums.flushed_sizes);
    total->squared_sizes = qs_sum_in_block(sums.squared_sizes);
    total->squared_doubts = qs_sum_in_block(sums.squared_doubts);
    total->squared_doubted_sizes = qs_sum_in_block(sums.squared_doubted_sizes);
}
