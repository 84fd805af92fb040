/* Takes each failing shard of each expert by itself. A factor or zeros show in its outputs, and any
 * other mistake is tried by predicting again with it. */
#include "cli/compare/diagnose.h"

#include <math.h>

#include "cli/compare/strangers.h"
#include "cli/compare/suspects.h"

/* Past this many fruitless searches in a site, its other experts get none. */
enum { MOST_FAILED_SEARCHES = 2, WINDOW = 2 * QS_TILE, MOST_ROWS = 4 };

/* A mistake may also widen the limits, so it has to leave no more than this share of its outputs.
 */
#define MOST_LEFT 0.5

struct diagnosis {
    struct qs_target *target;
    struct qs_match *match;
    struct qs_prediction whole;
    struct qs_tolerance loose; /* for what a mistake leaves */
    int failed_searches;
};

/* The segments of one shard of one expert. With several experts to a row, of all that fail. */
struct part {
    QS_LIST(const struct qs_segment *) segments;
    const struct qs_segment *worst;
    struct qs_judgement judgement; /* of that one */
    size_t first, end;             /* the tiles that fail in any */
    bool fails;                    /* or else its error only stands out */
};

static struct qs_judgement judged(const struct diagnosis *diagnosis,
                                  const struct qs_segment *segment)
{
    return qs_judge(segment, diagnosis->match->tolerance, QS_UNCORRECTED);
}

static bool stands_out(const struct diagnosis *diagnosis, const struct qs_segment *segment)
{
    struct qs_judgement judgement = judged(diagnosis, segment);
    return judgement.fails || (segment->tile_count * QS_TILE >= QS_LEAST_FOR_MEAN &&
                               judgement.error > diagnosis->match->unusual);
}

static struct part part_of(const struct diagnosis *diagnosis, int first, bool *is_taken)
{
    const struct qs_segment *segments = diagnosis->whole.segments.at, *lead = &segments[first];
    struct part part = {.worst = lead, .judgement = judged(diagnosis, lead), .first = SIZE_MAX};
    for (int i = first; i < diagnosis->whole.segments.count; i++) {
        if (segments[i].slice != lead->slice ||
            (segments[i].expert != lead->expert && qs_form_of(diagnosis->match->site)->slots == 1))
            continue;
        struct qs_judgement judgement = judged(diagnosis, &segments[i]);
        if (!stands_out(diagnosis, &segments[i]))
            continue;
        is_taken[i] = true;
        part.fails |= judgement.fails;
        QS_APPEND(part.segments, &segments[i]);
        if (judgement.error > part.judgement.error) {
            part.worst = &segments[i];
            part.judgement = judgement;
        }
        if (judgement.end) {
            part.first = judgement.first < part.first ? judgement.first : part.first;
            part.end = judgement.end > part.end ? judgement.end : part.end;
        }
    }
    return part;
}

/* The worst error that is left, or infinity if the correction does not explain the part. */
static double error_after(const struct diagnosis *diagnosis, const struct part *part,
                          struct qs_correction correction)
{
    double worst = 0;
    for (int i = 0; i < part->segments.count; i++) {
        struct qs_judgement judgement =
            qs_judge(part->segments.at[i], diagnosis->loose, correction);
        worst = fmax(worst, judgement.fails || isnan(judgement.error) ? INFINITY : judgement.error);
    }
    return worst;
}

/* Returns the error that the factor leaves. */
static double fit_factor(const struct diagnosis *diagnosis, const struct part *part,
                         struct qs_mismatch *mismatch, size_t first, size_t end)
{
    struct qs_moments moments = {0};
    for (int i = 0; i < part->segments.count; i++)
        qs_add_moments(&moments, part->segments.at[i], first, end);
    double factor = moments.expected > 0 ? moments.cross / moments.expected : 0;
    if (factor == 0)
        return INFINITY;
    double error = error_after(diagnosis, part, (struct qs_correction){factor, first, end, false});
    double before = qs_judge(part->worst, diagnosis->loose, QS_UNCORRECTED).error;
    if (isinf(error) || error * fmin(fabs(factor), 1) > 0.75 * before)
        return INFINITY;
    mismatch->factor = factor;
    mismatch->kind = QS_CONSTANT_FACTOR;
    return error;
}

/* As error_after, for a prediction of `rows` of the part's rows with a mistake. */
static double try_mistake(const struct diagnosis *diagnosis, const struct part *part,
                          const struct qs_mistake *mistake, int rows, uint64_t window)
{
    struct qs_recorded_row chosen[MOST_ROWS] = {diagnosis->whole.rows[part->worst->row]};
    int count = 1;
    for (int i = 0; i < part->segments.count && count < rows; i++)
        if (part->segments.at[i] != part->worst)
            chosen[count++] = diagnosis->whole.rows[part->segments.at[i]->row];
    struct qs_prediction trial = qs_prediction_for(diagnosis->match, chosen, count);
    trial.mistake = *mistake;
    trial.window = window;
    qs_predict(diagnosis->target, &trial, 1);
    double worst = 0;
    int seen = 0;
    for (int i = 0; i < trial.segments.count; i++) {
        if (trial.segments.at[i].slice != part->worst->slice)
            continue;
        struct qs_judgement judgement =
            qs_judge(&trial.segments.at[i], diagnosis->loose, QS_UNCORRECTED);
        worst = fmax(worst, judgement.fails || judgement.relative > MOST_LEFT ? INFINITY
                                                                              : judgement.error);
        seen++;
    }
    bool is_idle = mistake->projections && !trial.is_changed;
    qs_clear_prediction(&trial);
    return seen == count && !is_idle ? worst : INFINITY;
}

/* Several scales may be close enough to fit, so the best is taken, unless one leaves next to
 * nothing. It has to do about as well as a factor does, which leaves `to_beat`. */
static void search(struct diagnosis *diagnosis, const struct part *part,
                   struct qs_mismatch *mismatch, double to_beat)
{
    struct qs_suspects suspects =
        qs_list_suspects(diagnosis->target, diagnosis->match, part->worst);
    double before = qs_judge(part->worst, diagnosis->loose, QS_UNCORRECTED).error;
    double best = fmin(1.1 * to_beat + 0.002, 0.7 * fmin(before, 1));
    const struct qs_mistake *chosen = NULL;
    for (int i = 0; i < suspects.list.count; i++) {
        const struct qs_mistake *mistake = &suspects.list.at[i];
        /* Coarse rounding flushes some inputs' weights, which is much like losing those inputs. */
        if ((!part->fails && mistake->kind == QS_INPUTS_LOST) ||
            try_mistake(diagnosis, part, mistake, 1, WINDOW) > 1.3 * best)
            continue;
        double error = try_mistake(diagnosis, part, mistake, MOST_ROWS, 0);
        if (error >= best)
            continue;
        chosen = mistake;
        best = 0.95 * error;
        if (mistake->kind != QS_SCALE_OF_ANOTHER && mistake->kind != QS_INPUTS_LOST)
            break;
    }
    diagnosis->failed_searches += !chosen;
    if (chosen) {
        mismatch->kind = chosen->kind;
        mismatch->use = chosen->use;
        mismatch->cause = qs_word_mistake(diagnosis->target, diagnosis->match, chosen);
    }
    qs_free_suspects(&suspects);
}

static struct qs_mismatch locate(const struct diagnosis *diagnosis, const struct part *part)
{
    struct qs_match *match = diagnosis->match;
    const struct qs_slice *slice = &match->sharding.slices[part->worst->slice];
    const struct qs_projection *projection =
        &qs_expert_of(diagnosis->target, part->worst->expert)->projections[slice->projection];
    struct qs_moments moments = qs_moments_of(part->worst);
    return (struct qs_mismatch){
        .match = match,
        .module = projection->matrix->module,
        .leaf = qs_form_of(match->site)->function == QS_OF_LINEAR ? projection->leaf : NULL,
        .expert = match->is_moe ? part->worst->expert : QS_NONE,
        .kind = QS_UNEXPLAINED,
        .error = part->judgement.relative,
        .explained = part->judgement.explained,
        .is_unrelated = qs_likeness(moments) < 0.7 && moments.observed > 0 &&
                        fabs(log(moments.observed / fmax(moments.expected, moments.energy))) < 3};
}

static void note_range(const struct diagnosis *diagnosis, const struct part *part,
                       struct qs_mismatch *mismatch)
{
    const struct qs_sharding *sharding = &diagnosis->match->sharding;
    const struct qs_slice *slice = qs_form_of(diagnosis->match->site)->function == QS_OF_MLP
                                       ? &sharding->down
                                       : &sharding->slices[part->worst->slice];
    if (!part->end || part->end - part->first == part->worst->tile_count ||
        qs_holds_heads(sharding))
        return;
    mismatch->first = slice->first_output + part->first * QS_TILE;
    mismatch->end = slice->first_output +
                    (part->end < part->worst->tile_count ? part->end * QS_TILE : slice->outputs);
}

static struct qs_mismatch explain(struct diagnosis *diagnosis, const struct part *part)
{
    struct qs_mismatch mismatch = locate(diagnosis, part);
    bool may_search =
        diagnosis->failed_searches < MOST_FAILED_SEARCHES || !diagnosis->match->is_moe;
    if (!part->fails) {
        /* The rounding of a massive input is a factor of a few percent, which some scale will fit.
         */
        if (may_search && isinf(fit_factor(diagnosis, part, &mismatch, 0, SIZE_MAX)))
            search(diagnosis, part, &mismatch, INFINITY);
        return mismatch;
    }
    double lost = 0;
    for (size_t i = 0; i < part->worst->tile_count; i++)
        lost += part->worst->tiles[i].lost;
    struct qs_correction zeros = {1, 0, 0, true};
    if (lost > 0 && error_after(diagnosis, part, zeros) <
                        qs_judge(part->worst, diagnosis->loose, QS_UNCORRECTED).error * 0.9) {
        mismatch.kind = QS_ROWS_OF_ZEROS;
        note_range(diagnosis, part, &mismatch);
        return mismatch;
    }
    double left = fit_factor(diagnosis, part, &mismatch, 0, SIZE_MAX);
    if (may_search)
        search(diagnosis, part, &mismatch, left);
    if (mismatch.kind != QS_UNEXPLAINED)
        return mismatch;
    const struct qs_segment *worst = part->worst;
    if (worst->expert_factor != 1 && fabs(worst->expert_factor - 1) > 20 * worst->expert_doubt &&
        worst->expert_doubt < 0.02 * fabs(worst->expert_factor)) {
        mismatch.kind = QS_CONSTANT_FACTOR;
        mismatch.factor = worst->expert_factor;
        return mismatch;
    }
    if (part->end)
        fit_factor(diagnosis, part, &mismatch, part->first, part->end);
    note_range(diagnosis, part, &mismatch);
    return mismatch;
}

/* A sum over experts does not show where each one is, so a moved one cannot be followed. */
static bool has_moved_experts(const struct diagnosis *diagnosis, const struct part *part)
{
    const struct qs_match *match = diagnosis->match;
    int count =
        qs_form_of(match->site)->function == QS_OF_MLP && match->is_moe ? part->segments.count : 0;
    for (int i = 0; i < count && i < MOST_ROWS; i++)
        if (qs_holds_another_expert(diagnosis->target, match,
                                    diagnosis->whole.rows + part->segments.at[i]->row))
            return true;
    return false;
}

void qs_diagnose(struct qs_target *target, struct qs_match *match)
{
    struct qs_recorded_rows rows = {0};
    if (qs_load_rows(match, &rows)) {
        struct diagnosis diagnosis = {target, match,
                                      qs_prediction_for(match, rows.list.at, rows.list.count),
                                      match->tolerance, 0};
        if (match->fits_no_precision || match->trials[match->least].usual == 0)
            diagnosis.loose.precision = match->most < QS_TO_8_BITS    ? match->most
                                        : match->least > QS_TO_8_BITS ? match->least
                                                                      : QS_TO_8_BITS;
        qs_predict(target, &diagnosis.whole, 1);
        match->gap = diagnosis.whole.problem;
        QS_AUTO bool *is_taken =
            qs_need(calloc(diagnosis.whole.segments.count + 1, sizeof *is_taken));
        for (int i = 0; i < diagnosis.whole.segments.count; i++) {
            if (is_taken[i] || !stands_out(&diagnosis, &diagnosis.whole.segments.at[i]))
                continue;
            struct part part = part_of(&diagnosis, i, is_taken);
            struct qs_mismatch mismatch = explain(&diagnosis, &part);
            if (part.fails && mismatch.kind == QS_UNEXPLAINED && !match->gap &&
                has_moved_experts(&diagnosis, &part))
                match->gap = "its experts are out of order, as after load balancing";
            if (part.fails || mismatch.cause)
                QS_APPEND(match->mismatches, mismatch);
            free(part.segments.at);
        }
        qs_clear_prediction(&diagnosis.whole);
    }
    qs_free_rows(&rows);
}
