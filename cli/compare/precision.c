/* A record does not say whether the engine requantized a weight. But a recipe applies to many
 * layers and a fault seldom looks like rounding, so each site is held to the finest precision that
 * most sites like it reach. */
#include "cli/compare/precision.h"

#include <math.h>

/* An error stands out at this many times the mean of like sites. */
#define UNUSUAL 1.6

static char *group_of(const struct qs_match *match, bool by_name)
{
    const struct qs_sample_form *form = qs_form_of(match->site);
    QS_AUTO char *key = qs_sprintf("%s %d %d %d %d %d %d %s", match->site->op, (int)form->function,
                                   (int)form->input_code, match->least, match->most,
                                   match->module->method.coding, qs_holds_heads(&match->sharding),
                                   by_name ? qs_name_pattern(match->key).text : "");
    return qs_escaped(key);
}

static const char *const names[QS_PRECISIONS] = {"file", "8", "4"};
static const char *const sums[QS_PRECISIONS] = {"sum file", "sum 8", "sum 4"};

static void vote(json_t *group, const struct qs_match *match)
{
    if (match->trials[match->least].usual == 0)
        return;
    qs_increment(group, "all");
    for (enum qs_precision precision = match->least; precision <= match->most; precision++) {
        double usual = match->trials[precision].usual;
        if (usual > 1)
            continue;
        qs_increment(group, names[precision]);
        json_object_set_new(group, sums[precision],
                            json_real(qs_number_of(group, sums[precision]) + usual));
    }
}

/* QS_NONE if most reach none. */
static int elected(const json_t *group, const struct qs_match *match)
{
    for (enum qs_precision precision = match->least; precision <= match->most; precision++)
        if (2 * qs_count_of(group, names[precision]) >= qs_count_of(group, "all"))
            return (int)precision;
    return QS_NONE;
}

static json_t *votes_of(json_t *groups, const struct qs_match *match, bool by_name)
{
    QS_AUTO char *key = group_of(match, by_name);
    return qs_member(groups, key, json_object);
}

/* One rounding gives half the usual error, so a lower mean only shows that some shards had none. */
static void choose(struct qs_match *match, const json_t *of_op, const json_t *of_module)
{
    int wide = elected(of_op, match), narrow = elected(of_module, match);
    int precision = wide > narrow ? wide : narrow;
    const json_t *group = wide >= narrow ? of_op : of_module;
    match->fits_no_precision = precision == QS_NONE;
    match->tolerance.precision = precision == QS_NONE ? match->least : (enum qs_precision)precision;
    match->unusual = INFINITY;
    if (precision > QS_AS_IN_FILE) {
        double mean =
            qs_number_of(group, sums[precision]) / fmax(qs_number_of(group, names[precision]), 1);
        match->unusual = UNUSUAL * fmax(mean, 0.5) * qs_usual_error(match->tolerance);
    }
}

/* The sites of one op vote, and so do those of one op and one module of each layer. The coarser
 * result holds, since a recipe may leave modules out. */
void qs_choose_precisions(struct qs_matches *matches)
{
    json_auto_t *groups = json_object();
    QS_FOR_MATCHES (match, matches)
        for (int by_name = 0; by_name < 2 && qs_is_compared(match); by_name++)
            vote(votes_of(groups, match, by_name), match);
    QS_FOR_MATCHES (match, matches)
        if (qs_is_compared(match))
            choose(match, votes_of(groups, match, false), votes_of(groups, match, true));
}
