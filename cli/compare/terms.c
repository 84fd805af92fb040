/* Applies an MLP's activation, sums a row's experts, and sets the sum beside the recorded row. */
#include "cli/compare/terms.h"

#include <math.h>

static float gated(struct qs_activation activation, float gate)
{
    gate = fminf(gate, activation.limit);
    switch (activation.kind) {
    case QS_GELU:
        return gate / 2 * (1 + erff(gate * (float)M_SQRT1_2));
    case QS_GELU_TANH:
        return gate / 2 * (1 + tanhf(0.7978846F * (gate + 0.044715F * gate * gate * gate)));
    case QS_RELU:
        return fmaxf(gate, 0);
    case QS_RELU_SQUARED:
        return fmaxf(gate, 0) * gate;
    default:
        return gate / (1 + expf(-activation.sharpness * gate));
    }
}

static struct qs_estimate with_bias(const struct qs_outputs_of *outputs, size_t i)
{
    struct qs_estimate estimate = outputs->estimates[i];
    estimate.value += outputs->bias ? outputs->bias[i] : 0;
    estimate.energy = fmaxf(estimate.energy, estimate.value * estimate.value);
    return estimate;
}

/* The slope is taken over a step of the size of a rounding error, since the function may bend. */
void qs_activate(struct qs_term *term, int halves, struct qs_activation activation, float weight)
{
    for (size_t i = 0; i < term->outputs->count; i++) {
        struct qs_estimate gate = with_bias(term->outputs, i), up = {1, 0, 0};
        if (halves == 2) {
            up = with_bias(term->outputs + 1, i);
            up.value =
                fmaxf(fminf(up.value, activation.limit), -activation.limit) + activation.shift;
        }
        float value = gated(activation, gate.value), step = sqrtf(gate.energy) / 8;
        float rise = gated(activation, gate.value + step) - value;
        float slope = step > 0 ? up.value * rise / step : 0, result = value * up.value;
        term->outputs->estimates[i] = (struct qs_estimate){
            result,
            result * result + weight * (slope * slope * gate.energy + value * value * up.energy),
            result * result + weight * (slope * slope * gate.ceiling + value * value * up.ceiling)};
    }
    term->outputs->bias = NULL;
}

/* A row's outputs of one shard, before they are reduced to tiles. */
struct sum {
    const struct qs_term *terms;
    int slots, slice;
    const float *output;
    size_t count, stride;
};

static struct qs_estimate expected_at(const struct sum *sum, size_t i, float *bias)
{
    struct qs_estimate total = {0};
    *bias = 0;
    for (const struct qs_term *term = sum->terms; term < sum->terms + sum->slots; term++) {
        const struct qs_outputs_of *outputs = &term->outputs[sum->slice];
        if (term->local < 0)
            continue;
        total.value += term->routing * outputs->estimates[i].value;
        total.energy += term->routing * term->routing * outputs->estimates[i].energy;
        total.ceiling += term->routing * term->routing * outputs->estimates[i].ceiling;
        *bias += outputs->bias ? term->routing * outputs->bias[i] : 0;
    }
    return total;
}

/* The output was rounded with the bias in it. */
static bool fill_tiles(struct qs_tile *tiles, const struct sum *sum, float *residuals)
{
    double check = 0;
    for (size_t first = 0; first < sum->count; first += QS_TILE) {
        struct qs_tile tile = {0};
        for (size_t i = first; i < first + QS_TILE && i < sum->count; i++) {
            float bias;
            struct qs_estimate estimate = expected_at(sum, i, &bias);
            double observed = sum->output[i * sum->stride] - bias, expected = estimate.value;
            tile.observed += observed * observed;
            tile.cross += observed * expected;
            tile.expected += expected * expected;
            tile.energy += estimate.energy + bias * bias / 2;
            tile.ceiling += estimate.ceiling;
            tile.lost += fabs(observed) <= fabsf(bias) / 128
                             ? (observed - expected) * (observed - expected)
                             : 0;
            tile.count++;
            residuals[i] = (float)(observed - expected);
        }
        check += tile.observed + tile.expected + tile.energy + tile.ceiling;
        *tiles++ = tile;
    }
    return isfinite(check);
}

/* One expert among several changes the sum too little for its size to show it. But the residual
 * then lies along that expert's own outputs. */
static void find_suspect(struct qs_segment *segment, const struct sum *sum, const float *residuals)
{
    double most = -1;
    for (const struct qs_term *term = sum->terms; term < sum->terms + sum->slots; term++) {
        double cross = 0, squares = 0, rest = 0, energy = 0;
        for (size_t i = 0; term->local >= 0 && sum->slots > 1 && i < sum->count; i++) {
            const struct qs_tile *tile = &segment->tiles[i / QS_TILE];
            struct qs_estimate own = term->outputs[sum->slice].estimates[i];
            double size = fmax(tile->energy, tile->expected), weight = size > 0 ? 1 / size : 0;
            double value = own.value * term->routing;
            cross += weight * value * residuals[i];
            squares += weight * value * value;
            rest += weight * residuals[i] * residuals[i];
            energy += weight * own.energy * term->routing * term->routing;
        }
        double explained = squares > 0 ? cross * cross / squares : 0;
        if (term->local < 0 || explained <= most)
            continue;
        most = explained;
        bool can_tell = squares > 0 && squares > energy / 8;
        segment->local = term->local;
        segment->expert = term->expert;
        segment->expert_factor = can_tell ? 1 + cross / squares : 1;
        segment->expert_doubt =
            can_tell ? sqrt(fmax(rest - explained, 0) / squares / (double)sum->count) : 0;
    }
}

/* The recorded outputs are divided, since a ratio of sums is the same either way. */
static void fit_free_factor(struct qs_segment *segments, int count)
{
    struct qs_moments moments = {0};
    for (int i = 0; i < count; i++)
        qs_add_moments(&moments, &segments[i], 0, SIZE_MAX);
    double factor = moments.cross > 0 ? moments.cross / moments.expected : 1;
    for (struct qs_segment *segment = segments; segment < segments + count; segment++) {
        segment->expert_factor = 1;
        for (size_t i = 0; i < segment->tile_count; i++) {
            segment->tiles[i].observed /= factor * factor;
            segment->tiles[i].cross /= factor;
        }
    }
}

void qs_add_segments(struct qs_prediction *prediction, int row, const struct qs_term *terms)
{
    const struct qs_sample_form *form = qs_form_of(prediction->site);
    const struct qs_term *used = terms;
    while (used->local < 0)
        used++;
    int first = prediction->segments.count;
    for (int i = 0; i < (form->function == QS_OF_LINEAR ? prediction->sharding.slice_count : 1);
         i++) {
        const struct qs_slice *slice = &prediction->sharding.slices[i];
        struct sum sum = {terms,
                          (int)form->slots,
                          i,
                          prediction->rows[row].output + slice->position,
                          used->outputs[i].count,
                          slice->stride};
        struct qs_segment segment = {
            .row = row, .slice = i, .tile_count = (sum.count + QS_TILE - 1) / QS_TILE};
        segment.tiles = qs_need(calloc(segment.tile_count, sizeof *segment.tiles));
        QS_AUTO float *residuals = qs_need(calloc(sum.count, sizeof *residuals));
        if (!fill_tiles(segment.tiles, &sum, residuals)) {
            free(segment.tiles);
            continue;
        }
        find_suspect(&segment, &sum, residuals);
        QS_APPEND(prediction->segments, segment);
    }
    if (used->has_free_factor && prediction->segments.count > first)
        fit_free_factor(prediction->segments.at + first, prediction->segments.count - first);
}
