/* The usual mistakes, for one shard or expert of one site. */
#include "cli/compare/suspects.h"

#include <inttypes.h>

/* Each trial of a whole MLP reads whole experts, so fewer others are tried. */
enum { MOST_DONORS = 1024, MOST_MLP_DONORS = 16, FINEST_SHARE = 16, NEARBY_MODULES = 12 };

struct listing {
    struct qs_target *target;
    const struct qs_match *match;
    const struct qs_segment *segment;
    const struct qs_expert *expert;
    struct qs_suspects found;
    QS_LIST(unsigned) groups; /* of projections that a mistake may strike together */
};

static void add(struct listing *listing, struct qs_mistake mistake)
{
    QS_APPEND(listing->found.list, mistake);
}

static void add_for_each_scale(struct listing *listing, struct qs_mistake mistake)
{
    const struct qs_matrix *matrix =
        listing->expert->projections[__builtin_ctz(mistake.projections)].matrix;
    static const unsigned choices[] = {QS_OF_GLOBAL, QS_OF_BLOCKS | QS_OF_GLOBAL, QS_OF_BLOCKS};
    for (int i = matrix->global.tensor ? 0 : 2; matrix->scales.tensor && i < 3; i++) {
        mistake.scales = choices[i];
        add(listing, mistake);
    }
}

static void list_groups(struct listing *listing)
{
    const struct qs_sharding *sharding = &listing->match->sharding;
    int64_t function = qs_form_of(listing->match->site)->function;
    unsigned first_half = (1U << sharding->slice_count) - 1, down = 1U << sharding->down.projection;
    if (function == QS_OF_LINEAR) {
        QS_APPEND(listing->groups, 1U << sharding->slices[listing->segment->slice].projection);
        return;
    }
    if (function == QS_OF_MLP) {
        QS_APPEND(listing->groups, first_half | down);
        QS_APPEND(listing->groups, down);
    }
    QS_APPEND(listing->groups, first_half);
    for (int i = 0; sharding->slice_count > 1 && i < sharding->slice_count; i++)
        QS_APPEND(listing->groups, 1U << i);
}

static void add_own_scales(struct listing *listing, unsigned group)
{
    for (enum qs_scale_handling use = QS_LEFT_AT_ONE; use <= QS_ROUNDED_UP; use++)
        add_for_each_scale(
            listing,
            (struct qs_mistake){.kind = QS_SCALE_MISUSED, .projections = group, .use = use});
    for (int i = 0; !(group & (group - 1)) && i < listing->expert->count; i++)
        if (group != 1U << i)
            add_for_each_scale(listing, (struct qs_mistake){.kind = QS_SCALE_OF_ANOTHER,
                                                            .projections = group,
                                                            .donor_expert = QS_NONE,
                                                            .donor_projection = i});
}

static void add_other_experts(struct listing *listing, unsigned group)
{
    const struct qs_sample_form *form = qs_form_of(listing->match->site);
    int most = form->function == QS_OF_MLP ? MOST_MLP_DONORS : MOST_DONORS;
    for (int i = 0; listing->target->is_moe && i < listing->target->routed && i < most; i++)
        for (int is_swap = form->slots > 1; is_swap >= 0 && i != listing->segment->expert;
             is_swap--)
            add_for_each_scale(listing, (struct qs_mistake){.kind = QS_SCALE_OF_ANOTHER,
                                                            .projections = group,
                                                            .expert = listing->segment->expert,
                                                            .donor_expert = i,
                                                            .donor_projection = QS_NONE,
                                                            .is_swap = is_swap});
}

/* Modules are sorted by name, so those nearby are of this layer and its neighbours. */
static void add_other_modules(struct listing *listing, unsigned group)
{
    const struct qs_checkpoint *checkpoint = listing->target->model->checkpoint;
    size_t own = listing->expert->projections[__builtin_ctz(group)].matrix->module->position - 1;
    for (size_t i = 2; !listing->target->is_moe && i < 2 * NEARBY_MODULES + 2; i++) {
        size_t other = i % 2 ? own - i / 2 : own + i / 2;
        struct qs_matrix matrix;
        if (other >= checkpoint->module_count ||
            qs_open_matrix(&matrix, checkpoint->modules[other], 0))
            continue;
        struct qs_matrix *donor = memcpy(qs_need(malloc(sizeof matrix)), &matrix, sizeof matrix);
        QS_APPEND(listing->found.donors, donor);
        add_for_each_scale(
            listing,
            (struct qs_mistake){.kind = QS_SCALE_OF_ANOTHER, .projections = group, .donor = donor});
    }
}

/* A kernel may drop the last tile of its inputs, whole or not, or one part of a split sum. */
static void add_lost_inputs(struct listing *listing)
{
    uint64_t inputs = listing->match->sharding.slices->inputs;
    for (uint64_t tile = 16; tile < inputs; tile *= 2)
        add(listing, (struct qs_mistake){.kind = QS_INPUTS_LOST,
                                         .first_lost = (inputs - 1) / tile * tile,
                                         .end_lost = inputs});
    for (uint64_t parts = 2; parts <= FINEST_SHARE && parts <= inputs; parts *= 2)
        for (uint64_t i = parts; i; i--)
            add(listing, (struct qs_mistake){.kind = QS_INPUTS_LOST,
                                             .first_lost = (i - 1) * inputs / parts,
                                             .end_lost = i * inputs / parts});
}

struct qs_suspects qs_list_suspects(struct qs_target *target, const struct qs_match *match,
                                    const struct qs_segment *segment)
{
    struct listing listing = {target,     match, segment, qs_expert_of(target, segment->expert),
                              {{0}, {0}}, {0}};
    const struct qs_slice *last = &match->sharding.slices[match->sharding.slice_count - 1];
    int64_t function = qs_form_of(match->site)->function;
    if (function != QS_OF_LINEAR)
        add(&listing, (struct qs_mistake){.kind = QS_CLAMP_MISSING});
    if (match->sharding.slice_count > 1 && last->outputs == last[-1].outputs)
        add(&listing, (struct qs_mistake){.kind = QS_HALVES_SWAPPED});
    if (listing.expert->projections[last->projection].matrix->bias) {
        add(&listing, (struct qs_mistake){.kind = QS_BIAS_MISSING});
        add(&listing, (struct qs_mistake){.kind = QS_BIAS_REPEATED});
    }
    list_groups(&listing);
    for (int i = 0; i < listing.groups.count; i++)
        add_own_scales(&listing, listing.groups.at[i]);
    for (int i = 0; i < listing.groups.count && i < 3; i++) {
        add_other_experts(&listing, listing.groups.at[i]);
        add_other_modules(&listing, listing.groups.at[i]);
    }
    if (function != QS_OF_MLP)
        add_lost_inputs(&listing);
    free(listing.groups.at);
    return listing.found;
}

void qs_free_suspects(struct qs_suspects *suspects)
{
    for (int i = 0; i < suspects->donors.count; i++)
        free(suspects->donors.at[i]);
    free(suspects->donors.at);
    free(suspects->list.at);
}

/* In a whole MLP, the projection has to be named. */
static char *scale_of(struct qs_target *target, const struct qs_match *match,
                      const struct qs_mistake *mistake)
{
    const char *scale = mistake->scales == QS_OF_GLOBAL ? "global scale" : "scale";
    const struct qs_projection *first =
        &target->experts->projections[__builtin_ctz(mistake->projections)];
    int count = __builtin_popcount(mistake->projections);
    if (qs_form_of(match->site)->function == QS_OF_LINEAR)
        return qs_sprintf("its %s", scale);
    if (count == 1)
        return qs_sprintf("the %s of its `%s`", scale, first->leaf);
    return count == target->experts->count
               ? qs_sprintf("the %s of each of its projections", scale)
               : qs_sprintf("the %s of its `%s` and `%s`", scale, first->leaf, first[1].leaf);
}

static char *word_scale(struct qs_target *target, const struct qs_match *match,
                        const struct qs_mistake *mistake)
{
    static const char *const uses[] = {
        [QS_LEFT_AT_ONE] = "was left at 1.0",
        [QS_INVERTED] = "is inverted",
        [QS_APPLIED_TWICE] = "is applied twice",
        [QS_ROUNDED_UP] = "was rounded up to a power of two, and its codes were kept"};
    QS_AUTO char *scale = scale_of(target, match, mistake);
    if (mistake->kind == QS_SCALE_MISUSED)
        return qs_sprintf("%s %s", scale, uses[mistake->use]);
    if (mistake->donor) {
        const char *name = mistake->donor->module->name;
        bool is_near = qs_layer_number(name) == qs_layer_number(match->module->name);
        return qs_sprintf("%s fits that of `%s`", scale, is_near ? qs_leaf(name) : name);
    }
    if (mistake->donor_expert >= 0)
        return qs_sprintf("%s fits that of expert %d", scale, mistake->donor_expert);
    return qs_sprintf("%s fits that of `%s`", scale,
                      target->experts->projections[mistake->donor_projection].leaf);
}

char *qs_word_mistake(struct qs_target *target, const struct qs_match *match,
                      const struct qs_mistake *mistake)
{
    const struct qs_projection *shards = target->experts->projections + match->sharding.slice_count;
    uint64_t first = match->sharding.slices->first_input;
    switch (mistake->kind) {
    case QS_HALVES_SWAPPED:
        return qs_sprintf("`%s` and `%s` are swapped", shards[-2].leaf, shards[-1].leaf);
    case QS_INPUTS_LOST:
        return qs_sprintf("its inputs %" PRIu64 " to %" PRIu64 " are lost",
                          first + mistake->first_lost, first + mistake->end_lost - 1);
    case QS_CLAMP_MISSING:
        return qs_sprintf("its activation is not clamped at the `swiglu_limit` of %g",
                          qs_activation_of(target->model, match->module).limit);
    case QS_BIAS_MISSING:
        return qs_sprintf("its bias is missing");
    case QS_BIAS_REPEATED:
        return qs_sprintf("its bias is added on more than one rank");
    default:
        return word_scale(target, match, mistake);
    }
}
