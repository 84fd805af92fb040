/* Predicts a target's sites together, and each no more fully than it needs. */
#include "cli/compare/survey.h"

#include "cli/compare/screen.h"

/* The means' first outputs show at little cost whether the rest are worth a try. */
enum stage { START_OF_MEANS, MEANS, ROWS, STAGES };

struct surveyed {
    struct qs_match *match;
    struct qs_recorded_rows rows, means;
    enum stage next;
};

/* Against its original, a quantized layer's error is wanted in full. */
static void begin(struct qs_target *target, struct surveyed *site)
{
    const struct qs_match *match = site->match;
    const struct qs_sample_form *form = qs_form_of(match->site);
    site->next = STAGES;
    if (!qs_begin_match(target, site->match, &site->rows))
        return;
    if (!match->is_moe && !form->stack && !match->is_original && !match->sharding.padding &&
        match->least < QS_TO_4_BITS)
        qs_mix_rows(form, &site->rows, &site->means);
    site->next = site->means.list.count ? START_OF_MEANS : ROWS;
}

static enum stage advance(struct qs_target *target, struct surveyed *site,
                          struct qs_prediction *prediction)
{
    struct qs_match *match = site->match;
    if (site->next != ROWS && !qs_clears_rows(&site->rows, prediction, match->tolerance))
        return ROWS;
    if (site->next == START_OF_MEANS)
        return MEANS;
    qs_conclude_match(target, match, prediction);
    /* Only the rows may vote for a coarser precision. */
    return site->next == MEANS && match->trials[match->least].usual > 1 ? ROWS : STAGES;
}

static void run_stage(struct qs_target *target, struct surveyed *sites, size_t count,
                      enum stage stage)
{
    QS_AUTO struct qs_prediction *predictions = qs_need(calloc(count, sizeof *predictions));
    struct qs_prediction *next = predictions;
    for (struct surveyed *site = sites; site < sites + count; site++) {
        const struct qs_recorded_rows *rows = stage == ROWS ? &site->rows : &site->means;
        if (site->next != stage)
            continue;
        *next = qs_prediction_for(site->match, rows->list.at, rows->list.count);
        next++->window = stage == START_OF_MEANS ? QS_LEAST_FOR_MEAN : 0;
    }
    qs_predict(target, predictions, next - predictions);
    next = predictions;
    for (struct surveyed *site = sites; site < sites + count; site++) {
        if (site->next != stage)
            continue;
        site->next = advance(target, site, next);
        qs_clear_prediction(next++);
    }
}

/* Sites are taken together, as far as the limit on memory allows. */
void qs_survey(struct qs_target *target, struct qs_match **matches, size_t count)
{
    QS_AUTO struct surveyed *sites = qs_need(calloc(count, sizeof *sites));
    for (size_t first = 0, end = 0; first < count; first = end) {
        for (size_t values = 0; end < count && values < QS_MOST_ROW_VALUES / 2; end++) {
            sites[end].match = matches[end];
            begin(target, &sites[end]);
            values += sites[end].rows.values;
        }
        for (enum stage stage = 0; stage < STAGES; stage++)
            run_stage(target, sites + first, end - first, stage);
        for (size_t i = first; i < end; i++) {
            qs_free_rows(&sites[i].rows);
            qs_free_rows(&sites[i].means);
        }
    }
}
