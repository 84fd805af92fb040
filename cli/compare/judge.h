/* Holds recorded outputs to predicted ones, within the error that the number formats explain. */
#pragma once

#include "cli/compare/products.h"

/* Fewer outputs than the second have no mean to speak of. */
enum { QS_TILE = 32, QS_LEAST_FOR_MEAN = 3 * QS_TILE };

/* Sums over up to QS_TILE outputs, from which any bias has been taken. */
struct qs_tile {
    double observed, cross, expected; /* of squares, and of the products of the two */
    double energy, ceiling;
    double lost; /* the part of `expected` whose outputs were zero */
    size_t count;
};

/* One row's outputs of one shard. */
struct qs_segment {
    int row, slice;
    int local, expert; /* in the site's stack and in the target; the most suspect, of several */
    size_t tile_count;
    struct qs_tile *tiles;
    /* With several experts: the factor on that one's part which fits best, and its standard error.
     */
    double expert_factor, expert_doubt;
};

/* How much the running weights and inputs may have been rounded since the file. */
enum qs_precision { QS_AS_IN_FILE, QS_TO_8_BITS, QS_TO_4_BITS, QS_PRECISIONS };

struct qs_tolerance {
    enum qs_precision precision;
    double accumulation; /* the relative error that a short accumulator may add */
    double least_output; /* below which the output's format loses precision */
    bool may_quantize;   /* the op may round its input, or what it computes from that */
};

/* The expected outputs of these tiles are multiplied by `factor`. */
struct qs_correction {
    double factor;
    size_t first, end;
    bool excuses_zeros;
};

#define QS_UNCORRECTED ((struct qs_correction){.factor = 1})

struct qs_judgement {
    bool fails;
    double error;               /* over the size that rounding errors are proportional to */
    size_t first, end;          /* the tiles that fail by themselves lie within these */
    double relative, explained; /* the error and its limit, over the size of the outputs */
};

struct qs_judgement qs_judge(const struct qs_segment *segment, struct qs_tolerance tolerance,
                             struct qs_correction correction);

/* The highest median `error` of healthy segments at a precision. */
double qs_usual_error(struct qs_tolerance tolerance);

/* Sums in which each tile has the same weight, so that no outlier decides. */
struct qs_moments {
    double observed, cross, expected, energy;
};

void qs_add_moments(struct qs_moments *moments, const struct qs_segment *segment, size_t first,
                    size_t end);
struct qs_moments qs_moments_of(const struct qs_segment *segment);

/* The magnitude of the cosine between the recorded and the predicted outputs. */
double qs_likeness(struct qs_moments moments);
