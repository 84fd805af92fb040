/* The first pass: predicts each site under its likeliest sharding, and looks for a better one only
 * if that gives outputs unlike the recorded ones. */
#include "cli/compare/match.h"

#include <float.h>
#include <math.h>

enum { PROBE_ROWS = 4, PROBE_WINDOW = 128, MOST_PROBES = 96, MOST_SEARCHES = 1 << 14 };

/* Below these likenesses, a sharding is in doubt. A padded one can be wrong in only a few outputs.
 */
#define LIKE 0.9
#define VERY_LIKE 0.999
/* Below this, outputs are not those of the predicted weights at all. */
#define RELATED 0.6

bool qs_load_rows(struct qs_match *match, struct qs_recorded_rows *rows)
{
    const struct qs_sampled_site *site = match->site;
    for (int i = 0; i < site->samples.count && !match->bad_input; i++) {
        QS_AUTO char *problem = qs_read_rows(rows, &site->samples.at[i]);
        if (problem)
            match->bad_input = qs_sprintf("%s: %s.", site->samples.at[i].path, problem);
    }
    match->has_no_rows = !rows->list.count;
    return qs_is_compared(match);
}

struct qs_prediction qs_prediction_for(const struct qs_match *match,
                                       const struct qs_recorded_row *rows, int count)
{
    return (struct qs_prediction){.site = match->site,
                                  .rows = rows,
                                  .row_count = count,
                                  .sharding = match->sharding,
                                  .placement = match->placement};
}

static void take_sharding(struct qs_target *target, struct qs_match *match,
                          struct qs_sharding sharding)
{
    match->sharding = sharding;
    for (int i = 0; i < match->locals; i++)
        match->placement[i] = qs_placed_expert(target, match->site, &sharding, i);
}

static void predict_again(struct qs_target *target, const struct qs_match *match,
                          struct qs_prediction *prediction)
{
    qs_clear_prediction(prediction);
    prediction->sharding = match->sharding;
    qs_predict(target, prediction, 1);
}

static void find_sharding(struct qs_target *target, struct qs_match *match,
                          struct qs_prediction *whole)
{
    if (qs_mean_likeness(whole) > (match->sharding.padding ? VERY_LIKE : LIKE))
        return;
    struct qs_recorded_row rows[PROBE_ROWS];
    int row_count = whole->row_count < PROBE_ROWS ? whole->row_count : PROBE_ROWS;
    for (int i = 0; i < row_count; i++)
        rows[i] = whole->rows[i * whole->row_count / row_count];
    struct qs_shardings shardings = qs_list_shardings(target, match->site);
    double best = 0;
    int chosen = 0;
    for (int i = 0; i < shardings.list.count && i < MOST_PROBES && shardings.list.count > 1; i++) {
        struct qs_prediction probe = {.site = match->site,
                                      .rows = rows,
                                      .row_count = row_count,
                                      .sharding = shardings.list.at[i],
                                      .window = match->sharding.padding ? 0 : PROBE_WINDOW};
        qs_predict(target, &probe, 1);
        double likeness = qs_mean_likeness(&probe);
        qs_clear_prediction(&probe);
        if (!i || (1 - likeness < (1 - best) * 0.7 && likeness > RELATED * 0.8)) {
            best = likeness;
            chosen = i;
        }
        if (best > 1 - (1 - VERY_LIKE) / 10)
            break;
    }
    if (chosen) {
        take_sharding(target, match, shardings.list.at[chosen]);
        predict_again(target, match, whole);
    }
    free(shardings.list.at);
}

/* For each local expert, a row of it in which no shard is like its prediction; or -1. */
static int *find_strangers(struct qs_match *match, const struct qs_prediction *whole)
{
    int *rows = qs_need(malloc(match->locals * sizeof *rows));
    for (int i = 0; i < match->locals; i++) {
        rows[i] = -1;
        match->is_seen[i] = false;
    }
    for (int i = 0; i < whole->segments.count; i++) {
        const struct qs_segment *segment = &whole->segments.at[i];
        match->is_seen[segment->local] |= qs_likeness(qs_moments_of(segment)) > RELATED;
        rows[segment->local] = match->is_seen[segment->local] ? -1 : segment->row;
    }
    return rows;
}

/* Load balancing may put any expert anywhere. Returns whether one was found. */
static bool search_experts(struct qs_target *target, struct qs_match *match,
                           const struct qs_prediction *whole)
{
    QS_AUTO int *rows = find_strangers(match, whole);
    int experts = target->routed + target->has_shared;
    QS_LIST(struct qs_prediction) probes = {0};
    bool has_found = false;
    for (int local = 0; local < match->locals; local++) {
        for (int i = 0; rows[local] >= 0 && i < experts; i++) {
            struct qs_prediction probe = qs_prediction_for(match, whole->rows + rows[local], 1);
            probe.only_expert = i + 1;
            probe.window = QS_TILE;
            QS_APPEND(probes, probe);
        }
        if (probes.count < MOST_SEARCHES && local + 1 < match->locals)
            continue;
        qs_predict(target, probes.at, probes.count);
        double best = 0;
        for (int i = 0; i < probes.count; i++) {
            double likeness = qs_mean_likeness(&probes.at[i]);
            best = i % experts ? best : LIKE;
            if (likeness > best) {
                best = likeness;
                match->placement[probes.at[i].segments.at->local] = i % experts;
                has_found = true;
            }
            qs_clear_prediction(&probes.at[i]);
        }
        probes.count = 0;
    }
    free(probes.at);
    return has_found;
}

static void find_placement(struct qs_target *target, struct qs_match *match,
                           struct qs_prediction *whole)
{
    const struct qs_sample_form *form = qs_form_of(match->site);
    if (!target->is_moe || form->slots > 1 || form->function == QS_OF_MLP)
        return;
    if (search_experts(target, match, whole))
        predict_again(target, match, whole);
    free(find_strangers(match, whole));
}

/* Which roundings an engine may add to the file's codes, by the formats of both operands. */
static void bound_precision(struct qs_target *target, struct qs_match *match)
{
    const struct qs_sample_form *form = qs_form_of(match->site);
    const struct qs_matrix *matrix =
        qs_expert_of(target, 0)->projections[match->sharding.slices->projection].matrix;
    unsigned input = qs_code_bits((int)form->input_code), weight = qs_code_bits(matrix->code);
    bool is_linear = form->function == QS_OF_LINEAR, is_coded = input <= 8;
    bool has_one_scale =
        matrix->scales.columns == 1 && matrix->scales.rows <= 2 && matrix->scales.block_rows > 1;
    match->module = matrix->module;
    match->is_original = weight > 8;
    match->least = QS_AS_IN_FILE;
    match->most = QS_TO_8_BITS;
    if (match->is_original || (input == 4 && weight > 4)) {
        match->most = QS_TO_4_BITS;
        if (is_coded)
            match->least =
                input == 4 || form->input_code == QS_CODE_INT8 ? QS_TO_4_BITS : QS_TO_8_BITS;
    } else if (weight == 4 && form->function == QS_OF_MLP) {
        match->most = QS_TO_4_BITS;
        if (input == 4 || (form->quantizes_input && matrix->global.tensor))
            match->least = QS_TO_4_BITS;
    } else if (has_one_scale && match->sharding.slice_count > 1) {
        match->least = QS_TO_8_BITS;
    } else if (weight == 8 && is_coded && is_linear && matrix->scales.columns == 1 &&
               !qs_holds_heads(&match->sharding)) {
        match->most = QS_AS_IN_FILE;
    }
    if (form->quantizes_input && !match->least)
        match->least = QS_TO_8_BITS;
    /* Hopper's FP8 tensor cores cut each sum of 32 products to about 14 bits. With block scales,
     * each block is added to a full accumulator. */
    double run =
        (double)(form->block > 1 && form->block < form->inputs ? form->block : form->inputs);
    bool is_fp8 = form->input_code == QS_E4M3 || form->input_code == QS_E5M2;
    match->tolerance =
        (struct qs_tolerance){.accumulation = is_fp8 ? run / 32 * 0x1p-14 + sqrt(run) * 0x1p-13 : 0,
                              .least_output = form->output_format == QS_FP16 ? 0x1p-14 : 1e-30,
                              .may_quantize = !is_coded || !is_linear};
}

static int by_size(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* The rounding of one massive input looks like a factor, so that is not taken out where the op may
 * have quantized its input. */
static struct qs_trial try_precision(const struct qs_match *match,
                                     const struct qs_prediction *whole,
                                     struct qs_tolerance tolerance)
{
    struct qs_trial trial = {0};
    QS_AUTO double *errors = qs_need(calloc(whole->segments.count, sizeof *errors));
    size_t parts = (size_t)match->locals * QS_MAX_SHARDS, count = 0;
    QS_AUTO double *least = qs_need(calloc(parts, sizeof *least));
    bool keeps_factor = !tolerance.precision && tolerance.may_quantize && !match->is_original;
    for (int i = 0; i < whole->segments.count; i++) {
        const struct qs_segment *segment = &whole->segments.at[i];
        struct qs_judgement judgement = qs_judge(segment, tolerance, QS_UNCORRECTED);
        trial.fails |= judgement.fails;
        double *own = &least[segment->local * QS_MAX_SHARDS + segment->slice];
        if (segment->tile_count * QS_TILE >= QS_LEAST_FOR_MEAN &&
            (*own == 0 || judgement.error < *own))
            *own = judgement.error;
        trial.error += judgement.relative * judgement.relative / whole->segments.count;
        trial.explained += judgement.explained * judgement.explained / whole->segments.count;
        struct qs_moments moments = qs_moments_of(segment);
        if (qs_likeness(moments) < RELATED)
            continue;
        struct qs_correction best = {moments.cross / moments.expected, 0, SIZE_MAX, false};
        errors[count++] = keeps_factor ? judgement.error : qs_judge(segment, tolerance, best).error;
    }
    for (size_t i = 0; i < parts; i++)
        trial.worst = fmax(trial.worst, least[i]);
    qsort(errors, count, sizeof *errors, by_size);
    trial.usual = count ? fmax(errors[(count - 1) / 2] / qs_usual_error(tolerance), DBL_MIN) : 0;
    trial.error = sqrt(trial.error);
    trial.explained = sqrt(trial.explained);
    return trial;
}

void qs_conclude_match(struct qs_target *target, struct qs_match *match,
                       struct qs_prediction *whole)
{
    find_sharding(target, match, whole);
    find_placement(target, match, whole);
    match->gap = whole->problem;
    if (!match->gap && !whole->segments.count)
        match->gap = "the checkpoint gives NaN or infinity for it";
    if (match->gap)
        return;
    bound_precision(target, match);
    for (enum qs_precision precision = match->least; precision <= match->most; precision++) {
        match->tolerance.precision = precision;
        match->trials[precision] = try_precision(match, whole, match->tolerance);
    }
}

bool qs_begin_match(struct qs_target *target, struct qs_match *match, struct qs_recorded_rows *rows)
{
    match->gap = qs_expert_of(target, 0)->problem;
    if (match->gap)
        return false;
    struct qs_shardings shardings = qs_list_shardings(target, match->site);
    match->has_no_sharding = !shardings.list.count;
    if (match->has_no_sharding) {
        match->gap = "its shapes fit no slice of its module in the checkpoint";
        return false;
    }
    match->is_moe = target->is_moe;
    match->routed = target->routed;
    match->locals = (int)(qs_form_of(match->site)->stack ?: 1);
    match->placement = qs_need(calloc(match->locals, sizeof *match->placement));
    match->is_seen = qs_need(calloc(match->locals, sizeof *match->is_seen));
    take_sharding(target, match, *shardings.list.at);
    free(shardings.list.at);
    bound_precision(target, match);
    return qs_load_rows(match, rows);
}
