/* Predicts the row with each expert alone. One that took part is like the sum, and any other is so
 * only by chance, or by what all of a layer's experts have in common. */
#include "cli/compare/strangers.h"

#include <math.h>

enum { STANDARD_ERRORS = 5 };

bool qs_holds_another_expert(struct qs_target *target, const struct qs_match *match,
                             const struct qs_recorded_row *row)
{
    size_t slots = qs_form_of(match->site)->slots;
    QS_AUTO int32_t *first_only = qs_need(calloc(slots, sizeof *first_only));
    QS_AUTO bool *is_own = qs_need(calloc(target->routed + 1, sizeof *is_own));
    bool has_first = false;
    for (size_t i = 0; i < slots; i++) {
        first_only[i] = has_first ? -1 : row->experts[i];
        has_first |= row->experts[i] >= 0;
        if (row->experts[i] >= 0)
            is_own[match->placement[row->experts[i]]] = true;
    }
    struct qs_recorded_row alone = *row;
    alone.experts = first_only;
    double most = 0, sum = 0;
    int others = 0;
    for (int i = 0; i < target->routed; i++) {
        if (is_own[i])
            continue;
        struct qs_prediction probe = qs_prediction_for(match, &alone, 1);
        probe.only_expert = i + 1;
        qs_predict(target, &probe, 1);
        double likeness = qs_mean_likeness(&probe);
        qs_clear_prediction(&probe);
        most = fmax(most, likeness);
        sum += likeness;
        others++;
    }
    double usual = others > 2 ? (sum - most) / (others - 1) : 0;
    return most > fmax(2 * usual, STANDARD_ERRORS / sqrt((double)match->sharding.down.outputs));
}
