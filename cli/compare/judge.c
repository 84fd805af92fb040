/* The limits of the comparison. An error is measured against the size of the terms that were summed
 * and not of the sum, since a sum may cancel and its rounding errors do not. */
#include "cli/compare/judge.h"

#include <math.h>

/* BF16 rounds by 0.17% on average and 0.39% at most, E4M3 by 2.7% and 6.3%, and a 4-bit format by
 * about 9% of the ceiling. One massive input can give a whole tile the most, from both operands. */
static const struct limits {
    double usual, segment, tile;
    double factor; /* as a logarithm */
} limits[QS_PRECISIONS] = {[QS_AS_IN_FILE] = {0.004, 0.012, 0.025, 0.012},
                           [QS_TO_8_BITS] = {0.05, 0.08, 0.14, 0.14},
                           [QS_TO_4_BITS] = {0.14, 0.2, 0.3, 0.26}};

/* Two operands that are rounded have more error than one. */
#define BOTH_ROUNDED 1.3

enum { STANDARD_ERRORS = 5 };

static double widening(struct qs_tolerance tolerance)
{
    return tolerance.precision && tolerance.may_quantize ? BOTH_ROUNDED : 1;
}

double qs_usual_error(struct qs_tolerance tolerance)
{
    return limits[tolerance.precision].usual + tolerance.accumulation;
}

/* What shares a scale with much larger values becomes subnormal, so it has the error of those. */
static double size_of(const struct qs_tile *tile, enum qs_precision precision, double mean_energy)
{
    double size = fmax(tile->energy, tile->expected);
    if (precision == QS_AS_IN_FILE)
        return size;
    return fmax(fmax(size, mean_energy / 1000),
                tile->ceiling / (precision == QS_TO_8_BITS ? 256 : 1));
}

void qs_add_moments(struct qs_moments *moments, const struct qs_segment *segment, size_t first,
                    size_t end)
{
    for (size_t i = first; i < end && i < segment->tile_count; i++) {
        const struct qs_tile *tile = &segment->tiles[i];
        double size = fmax(tile->energy, tile->expected);
        if (size <= 0)
            continue;
        moments->observed += tile->observed / size;
        moments->cross += tile->cross / size;
        moments->expected += tile->expected / size;
        moments->energy += tile->energy / size;
    }
}

struct qs_moments qs_moments_of(const struct qs_segment *segment)
{
    struct qs_moments moments = {0};
    qs_add_moments(&moments, segment, 0, segment->tile_count);
    return moments;
}

double qs_likeness(struct qs_moments moments)
{
    double norms = sqrt(moments.observed * moments.expected);
    return norms > 0 ? fabs(moments.cross) / norms : 0;
}

static bool is_off(double factor, double doubt, double limit)
{
    return factor + STANDARD_ERRORS * doubt < exp(-limit) ||
           factor - STANDARD_ERRORS * doubt > exp(limit);
}

/* Rounding errors differ from output to output, so a common factor shows well below their size.
 * That does not hold for a rounded input whose sums cancel. */
static bool has_factor(const struct qs_segment *segment, struct qs_tolerance tolerance,
                       size_t count)
{
    double limit = limits[tolerance.precision].factor + 2 * tolerance.accumulation;
    struct qs_moments sums = qs_moments_of(segment);
    if (segment->expert_factor != 1 && is_off(segment->expert_factor, segment->expert_doubt, limit))
        return true;
    if (sums.expected <= 0 || sums.expected < sums.energy / 8)
        return false;
    double factor = sums.cross / sums.expected, rest = fmax(sums.observed - factor * sums.cross, 0);
    /* Weights that were flushed to zero lower this estimate, but not that of its inverse. */
    if (factor > 0 && factor < 1)
        factor = fmin(sums.observed / sums.cross, 1);
    return is_off(factor, sqrt(rest / sums.expected / (double)count), limit);
}

struct qs_judgement qs_judge(const struct qs_segment *segment, struct qs_tolerance tolerance,
                             struct qs_correction correction)
{
    const struct limits *limit = &limits[tolerance.precision];
    double tile_limit = limit->tile * widening(tolerance) + 2 * tolerance.accumulation;
    double segment_limit = limit->segment * widening(tolerance) + tolerance.accumulation;
    double mean_energy = 0, errors = 0, residuals = 0, sizes = 0, expected = 0;
    size_t count = 0;
    for (size_t i = 0; i < segment->tile_count; i++)
        mean_energy += segment->tiles[i].energy / (double)segment->tile_count;

    struct qs_judgement judgement = {0};
    for (size_t i = 0; i < segment->tile_count; i++) {
        const struct qs_tile *tile = &segment->tiles[i];
        double factor = i >= correction.first && i < correction.end ? correction.factor : 1;
        double residual =
            tile->observed - 2 * factor * tile->cross + factor * factor * tile->expected;
        residual = fmax(residual - (correction.excuses_zeros ? tile->lost : 0), 0);
        double size = factor * factor * size_of(tile, tolerance.precision, mean_energy) +
                      (double)tile->count * tolerance.least_output * tolerance.least_output;
        if (sqrt(residual / size) > tile_limit * (1 + 2 / (double)tile->count)) {
            judgement.first = judgement.end ? judgement.first : i;
            judgement.end = i + 1;
        }
        errors += (double)tile->count * residual / size;
        count += tile->count;
        residuals += residual;
        sizes += size;
        expected += factor * factor * tile->expected;
    }
    judgement.error = sqrt(errors / (double)count);
    bool is_corrected = correction.end || correction.excuses_zeros;
    judgement.fails = judgement.end || (count >= QS_LEAST_FOR_MEAN &&
                                        (judgement.error > segment_limit ||
                                         (!is_corrected && has_factor(segment, tolerance, count))));
    expected = expected > 0 ? expected : sizes;
    judgement.relative = sqrt(residuals / expected);
    judgement.explained =
        (count >= QS_LEAST_FOR_MEAN ? segment_limit : tile_limit) * sqrt(sizes / expected);
    return judgement;
}
