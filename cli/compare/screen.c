/* A linear layer takes a mean of inputs to the same mean of outputs. The means have no energies, so
 * they are held to the size of their outputs, which is stricter. Only a pass counts: a site that
 * fails here is predicted row by row. */
#include "cli/compare/screen.h"

#include <math.h>

enum { GROUP = 4 };

/* Each smaller row has this much more of a share. So no two rows have the same factor, with which
 * they could change places unseen. */
#define SHARE_STEP 0.125

/* By chance alone, the size of a tile's outputs is this far below its row's usual. */
#define CHANCE 1.5

/* The rows of one mean. Their factors sum to 1, which keeps a bias as it is. */
struct group {
    const struct qs_recorded_row *rows;
    int count;
    float factors[GROUP];
};

static double squares_of(const float *values, size_t count, size_t stride)
{
    double sums[4] = {0};
    for (size_t i = 0; i < count; i++)
        sums[i % 4] += (double)values[i * stride] * values[i * stride];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

/* The factors are not finite if a row's outputs are all zero. */
static struct group group_of(const struct qs_sample_form *form, const struct qs_recorded_rows *rows,
                             int number)
{
    int first = number * GROUP, left = rows->list.count - first;
    struct group group = {rows->list.at + first, left < GROUP ? left : GROUP, {0}};
    double norms[GROUP], shares[GROUP], total = 0;
    for (int i = 0; i < group.count; i++)
        norms[i] = sqrt(squares_of(group.rows[i].output, form->outputs, 1));
    for (int i = 0; i < group.count; i++) {
        int larger = 0;
        for (int j = 0; j < group.count; j++)
            larger += norms[j] > norms[i] || (norms[j] == norms[i] && j < i);
        shares[i] = (1 + SHARE_STEP * larger) / norms[i];
        total += shares[i];
    }
    for (int i = 0; i < group.count; i++)
        group.factors[i] = (float)(shares[i] / total);
    return group;
}

static void add_multiple(float *sums, const float *values, float factor, size_t count)
{
    for (size_t i = 0; i < count; i++)
        sums[i] += factor * values[i];
}

void qs_mix_rows(const struct qs_sample_form *form, const struct qs_recorded_rows *rows,
                 struct qs_recorded_rows *means)
{
    const struct qs_recorded_row *first = rows->list.at;
    bool suits = rows->list.count > 1;
    for (int i = 0; i < rows->list.count; i++)
        suits &= first[i].alpha == first->alpha && *first[i].routing == *first->routing;
    for (int number = 0; suits && number * GROUP < rows->list.count; number++) {
        struct group group = group_of(form, rows, number);
        struct qs_recorded_row mean = *first;
        mean.input = qs_need(calloc(form->inputs + form->outputs, sizeof *mean.input));
        mean.output = mean.input + form->inputs;
        mean.squares = NULL;
        for (int i = 0; i < group.count; i++) {
            add_multiple(mean.input, group.rows[i].input, group.factors[i], form->inputs);
            add_multiple(mean.output, group.rows[i].output, group.factors[i], form->outputs);
        }
        QS_APPEND(means->list, mean);
    }
}

/* Magnifies the tile's error by as much as the mean dilutes that of its least row. */
static struct qs_tile magnified(struct qs_tile tile, const struct group *group, size_t first,
                                size_t stride)
{
    double least = INFINITY, usual = 0;
    for (int i = 0; i < group->count; i++) {
        double factor = group->factors[i];
        least = fmin(least, factor * factor *
                                squares_of(group->rows[i].output + first, tile.count, stride));
        usual += (1 + SHARE_STEP * i) * (1 + SHARE_STEP * i);
    }
    double gain = fmax(sqrt(usual), sqrt(tile.expected / least) / CHANCE);
    double along = tile.cross - tile.expected,
           residual = tile.observed - 2 * tile.cross + tile.expected;
    tile.cross = tile.expected + gain * along;
    tile.observed = tile.expected + 2 * gain * along + gain * gain * residual;
    return tile;
}

static bool clears_segment(const struct qs_slice *slice, const struct group *group,
                           struct qs_segment segment, struct qs_tolerance tolerance)
{
    QS_AUTO struct qs_tile *tiles = qs_need(calloc(segment.tile_count, sizeof *tiles));
    for (size_t i = 0; i < segment.tile_count; i++) {
        tiles[i] = magnified(segment.tiles[i], group, slice->position + i * QS_TILE * slice->stride,
                             slice->stride);
        if (!isfinite(tiles[i].observed))
            return false;
    }
    tolerance.precision = QS_AS_IN_FILE;
    segment.tiles = tiles;
    return !qs_judge(&segment, tolerance, QS_UNCORRECTED).fails;
}

bool qs_clears_rows(const struct qs_recorded_rows *rows, const struct qs_prediction *of_means,
                    struct qs_tolerance tolerance)
{
    const struct qs_sample_form *form = qs_form_of(of_means->site);
    int slices = of_means->sharding.slice_count;
    bool clears = !of_means->problem && of_means->segments.count == of_means->row_count * slices;
    for (int row = 0; clears && row < of_means->row_count; row++) {
        struct group group = group_of(form, rows, row);
        for (int i = 0; clears && i < slices; i++)
            clears = clears_segment(&of_means->sharding.slices[i], &group,
                                    of_means->segments.at[row * slices + i], tolerance);
    }
    return clears;
}
