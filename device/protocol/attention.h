/* What an attention op computes, as its recomputation sees it. */
#pragma once

#include "device/protocol/indices.h"

/* Heads are read so many values at a time, from addresses that are multiples of as many bytes. */
enum { QS_HEAD_PART = 8 };

/* Queries, keys, values or outputs, as [pages, page_size, heads, width]. Outside a cache, tokens
 * are numbered on from one page to the next. */
struct qs_heads {
    const uint8_t *base;
    int64_t page_stride, token_stride, head_stride; /* in bytes */
    uint32_t pages, page_size, heads, width;
    uint32_t batch; /* the sequences that its shape shows, or 1 */
    uint8_t format; /* enum qs_format */
    uint8_t bytes;  /* of a value */
    bool is_cache;
};

enum { QS_NO_WINDOW = -1 };

/* A logit is the scale times (query . key + latent_query . value), under the soft cap. The output
 * is the mean of the values' first columns, weighted by the softmax of the logits and the sink. */
struct qs_attention {
    struct qs_heads query, key, value;
    struct qs_heads latent_query;  /* with no base, except in MLA */
    struct qs_indices key_offsets; /* for keys that are neither paged nor in a batch */
    const uint8_t *sinks;          /* a logit for each head, or null */
    float softmax_scale;           /* 0 if it is part of K's scale */
    float soft_cap;                /* 0 if there is none */
    /* The keys that a query sees on each side of its own place, or QS_NO_WINDOW for all. A
     * sequence's last query is at its last key. */
    int32_t window_left, window_right;
    uint8_t sink_format;
    bool has_lines; /* the rule has `attends` lines, whether or not one fits the call */
};

/* A tensor of scales that multiplies or divides the logits, or the output. */
struct qs_head_scales {
    const float *data;
    int32_t sequence_stride, stride; /* in elements */
    uint32_t heads;                  /* of the queries, that share one scale */
    bool divides, is_of_values;
};

QS_INLINE uint32_t qs_tokens_of(const struct qs_heads *tensor)
{
    return tensor->pages * tensor->page_size;
}

QS_INLINE const uint8_t *qs_head_in_page(const struct qs_heads *tensor, uint32_t page,
                                         uint32_t token, uint32_t head)
{
    return tensor->base + page * tensor->page_stride + token * tensor->token_stride +
           head * tensor->head_stride;
}

QS_INLINE const uint8_t *qs_head_of_token(const struct qs_heads *tensor, uint32_t token,
                                          uint32_t head)
{
    return qs_head_in_page(tensor, token / tensor->page_size, token % tensor->page_size, head);
}
