/* Splits alpha into the input's scale and the weight's. Where the file has an input scale, that is
 * used, so that a wrong scale of the weight is not taken for the input's. */
#include "cli/compare/alpha.h"

#include <math.h>

enum { NVFP4_BLOCK = 16 };

/* Two scales that are this close are one, multiplied and divided again. */
#define SAME_SCALE 1e-3F

/* The weight's one scale, or 0 if it has none. */
static float weight_scale(const struct qs_projection *projection)
{
    const struct qs_matrix *matrix = projection->matrix;
    const struct qs_matrix_scales *scales =
        matrix->global.tensor ? &matrix->global : &matrix->scales;
    float scale = 0;
    if (scales->tensor && scales->columns == 1 && scales->rows <= 2)
        qs_read_scales(scales,
                       projection->is_transposed ? 0 : projection->first / scales->block_rows, 1,
                       &scale);
    return scale;
}

static bool share_input(const struct qs_target *target, int projection, int other)
{
    int down = target->experts->count - 1;
    return !target->is_moe || (projection == down) == (other == down);
}

static float distance(float left, float right)
{
    return fabsf(logf(left / right));
}

/* Engines give fused shards, and often all experts, the input scale of one of them. */
static float nearest_input_scale(struct qs_target *target, int expert, int projection,
                                 float implied)
{
    const float *scales = qs_static_input_scales(target);
    float own = scales[expert * QS_MAX_PROJECTIONS + projection], largest = own;
    for (int i = 0; own > 0 && i < (target->routed + target->has_shared) * QS_MAX_PROJECTIONS;
         i++) {
        if (!share_input(target, projection, i % QS_MAX_PROJECTIONS))
            continue;
        if (distance(scales[i], implied) < SAME_SCALE)
            return scales[i];
        largest = fmaxf(largest, scales[i]);
    }
    return own > 0 && distance(largest, implied) < distance(own, implied) ? largest : own;
}

float qs_input_factor(struct qs_target *target, const struct qs_sample_form *form, float alpha,
                      int expert, int projection)
{
    if (!form->has_alpha || qs_code_bits((int)form->input_code) > 8)
        return 1;
    const struct qs_expert *shards = qs_expert_of(target, expert);
    const struct qs_matrix *matrix = shards->projections[projection].matrix;
    bool is_folded = !form->block || (form->input_code == QS_E2M1 && form->block == NVFP4_BLOCK);
    if (!is_folded && !matrix->global.tensor)
        return alpha;
    /* Shards with scales of their own are requantized to the largest. */
    float scale = weight_scale(&shards->projections[projection]);
    for (int i = 0; i < shards->count; i++)
        if (share_input(target, projection, i))
            scale = fmaxf(scale, weight_scale(&shards->projections[i]));
    if (!(scale > 0))
        return matrix->scales.tensor && !form->block ? alpha : 0;
    float stated = is_folded ? nearest_input_scale(target, expert, projection, alpha / scale) : 0;
    return stated > 0 ? stated : alpha / scale;
}
