/* Finds a call's site. A site is an op plus the address and shape of its anchor: its cache or its
 * weight. An op with neither is counted from the last anchored site on its thread. Row counts are
 * left out, so all batch sizes share a site. */
#include "core/sites/sites.h"

#include <search.h>

#include "base/runtime.h"
#include "core/sites/baselines.h"
#include "core/sites/caches.h"
#include "core/sites/experts.h"
#include "core/sites/locations.h"
#include "core/sites/passes.h"
#include "core/sites/recent_writes.h"
#include "core/sites/regions.h"
#include "core/sites/weights.h"

static void *tree;
static uint32_t site_count, model;
static atomic_bool exists[2]; /* indexed by `on_gpu` */
static const struct qs_op *site_ops[QS_MAX_SITES];
static uint32_t site_positions[QS_MAX_SITES];

/* Where this thread is in the model. */
static _Thread_local struct {
    uint32_t anchored_site, steps;
    struct qs_known_site *last;
    uint32_t new_in_a_row; /* sites with no anchor, up to and including `last` */
    const void *stream;    /* of the anchored site */
    bool follows_weight;   /* and not a cache, whose write may be on a stream of its own */
    uint32_t weight_site;  /* the first site of the last weight */
} place;

static int compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct qs_site_key));
}

static struct qs_site_key key_of(const struct qs_call *call, const struct qs_view *anchor)
{
    struct qs_site_key key = {.op = (uintptr_t)call->op,
                              .device = call->on_gpu ? call->device + 2 : 0,
                              .region = (uintptr_t)qs_region_label()};
    if (anchor) {
        key.anchor = (uintptr_t)anchor->data;
        memcpy(key.shape, anchor->shape, anchor->rank * sizeof *anchor->shape);
    } else {
        const struct qs_view *first = &call->operands[0].view;
        key.previous_site = place.anchored_site;
        key.step = place.anchored_site ? place.steps : 0;
        key.changes_stream =
            place.anchored_site && place.follows_weight && call->stream != place.stream;
        key.shape[0] = first->rank > 1 ? first->shape[first->rank - 1] : 0;
    }
    return key;
}

static uint32_t number_site(const struct qs_op *op)
{
    site_ops[++site_count] = op;
    site_positions[site_count] = 0;
    return site_count;
}

static struct qs_known_site *add(const struct qs_call *call, const struct qs_site_key *key)
{
    struct qs_known_site *entry = site_count + 1 < QS_MAX_SITES ? malloc(sizeof *entry) : NULL;
    if (!entry)
        return NULL;
    *entry = (struct qs_known_site){.key = *key,
                                    .model = model,
                                    .opens_pass = !key->anchor && !key->previous_site,
                                    .before = place.last,
                                    .weight_before = qs_last_weight()};
    if (!tsearch(entry, &tree, compare)) {
        free(entry);
        return NULL;
    }
    entry->id = number_site(call->op);
    exists[call->on_gpu] = true;
    return entry;
}

/* A model's sites come in the same order on each pass, and a search misses the cache at each level.
 */
static struct qs_known_site *find(const struct qs_site_key *key)
{
    struct qs_known_site *expected = place.last ? place.last->after : NULL;
    if (expected && expected->model == model && compare(key, expected) == 0)
        return expected;
    struct qs_known_site **known = tfind(key, &tree, compare);
    if (known && place.last)
        place.last->after = *known;
    return known ? *known : NULL;
}

static void note_opening_site(struct qs_known_site *site, struct qs_job_header *header)
{
    /* Another thread may have taken numbers in between. */
    if (!header->rejoined_count || site->id + 1 == header->rejoined_site) {
        header->rejoined_site = site->id;
        header->rejoined_count++;
    }
    site->opens_pass = true;
}

/* On a model's second pass, the ops in front of its first weight are counted from its last weight,
 * and look new. Reaching that first weight again shows which sites they were. */
static void rejoin_first_pass(const struct qs_known_site *anchored, bool is_first_weight,
                              struct qs_job_header *header)
{
    struct qs_known_site *then = anchored->before;
    struct qs_known_site *now = place.last;
    for (uint32_t left = place.new_in_a_row; left && then; left--) {
        if (!(then->opens_pass || is_first_weight) || then->key.op != now->key.op ||
            then->key.shape[0] != now->key.shape[0])
            return;
        note_opening_site(now, header);
        qs_location_copy(now->id, then->id);
        now->id = then->id;
        then->opens_pass = true;
        now = now->before;
        then = then->before;
    }
}

/* An engine picks its quantizers by the batch, so the first pass may have had another, or none. */
static bool follows_its_new_quantizer(const struct qs_primary_operands *primary)
{
    const struct qs_op *op = place.new_in_a_row ? site_ops[place.last->id] : NULL;
    return op && op->kind == QS_OP_QUANTIZE && primary->input &&
           qs_writer_of(&primary->input->view) == op->name;
}

static bool follows_last_weight(void)
{
    return !qs_last_weight() || qs_may_end_pass(qs_last_weight());
}

static void move_on(const struct qs_call *call, struct qs_known_site *entry, bool is_new,
                    bool has_anchor, const struct qs_weight *weight)
{
    place.last = entry;
    place.new_in_a_row = entry && is_new && !has_anchor ? place.new_in_a_row + 1 : 0;
    if (weight)
        place.weight_site = weight->first_site;
    if (has_anchor) {
        place.anchored_site = weight ? weight->first_site : entry ? entry->id : QS_NO_SITE;
        place.stream = call->stream;
        place.follows_weight = weight;
        place.steps = 0;
    } else if (place.steps < QS_MAX_STEPS) {
        place.steps++;
    }
}

struct qs_visit qs_site_of(const struct qs_call *call, const struct qs_primary_operands *primary,
                           struct qs_job_header *header)
{
    const struct qs_call_operand *anchor = primary->cache ? primary->cache : primary->weight;
    struct qs_site_key key = key_of(call, anchor ? &anchor->view : NULL);
    struct qs_visit visit = {0};
    struct qs_weight_visit weight = {0};
    bool writes = primary->cache && primary->cache->written;
    pthread_mutex_lock(&qs_tables_lock);
    /* The layers of a hybrid model share buffers, but each has a scale tensor of its own. */
    if (writes)
        key.step = (uintptr_t)call->traits.kv.sides[QS_K_SIDE].tensors[0];
    else if (primary->cache)
        qs_cache_note_read(call, place.weight_site, &key, header);
    struct qs_known_site *known = find(&key), *entry = known ? known : add(call, &key);
    if (entry) {
        if (writes && !known)
            entry->earlier_writer = qs_cache_newest_writer(call);
        header->site = entry->id;
        visit.calls = ++entry->calls;
        header->writer = writes           ? entry->earlier_writer
                         : header->writer ? header->writer
                                          : entry->gathers_from;
        header->opens_pass = entry->opens_pass;
        header->may_open_pass = !known && key.previous_site && !anchor && follows_last_weight() &&
                                header->rows.source == QS_ROWS_OF_BATCH;
        if (entry->is_permuted && header->rows.source == QS_ROWS_OF_BATCH)
            header->rows.source = QS_ROWS_PERMUTED;
    }
    /* An engine's first pass writes no cache, so only the order of weights is the model's. */
    if (entry && primary->weight && !primary->cache)
        weight = qs_weight_visit(call, primary, key.device, entry->id, entry->weight);
    else if (entry && writes)
        qs_weights_resume_at(entry->weight_before);
    if (weight.weight) {
        entry->weight = weight.weight;
        site_positions[entry->id] = weight.weight->position;
        header->position = weight.is_aside ? 0 : weight.weight->position;
        visit.weight_site = weight.weight->first_site;
        visit.may_end_pass = qs_may_end_pass(weight.weight);
    }
    if (entry && known && anchor)
        rejoin_first_pass(entry, weight.is_first, header);
    if (weight.is_first && !header->rejoined_count && follows_its_new_quantizer(primary) &&
        !place.last->opens_pass)
        note_opening_site(place.last, header);
    if (entry)
        qs_cache_note_writes(call, header->site);
    qs_follow_pass(key.device, &weight, header);
    qs_follow_experts(call, entry, anchor);
    qs_follow_gather(call, entry, primary->cache);
    pthread_mutex_unlock(&qs_tables_lock);
    if (entry)
        qs_location_visit(header, !known, place.weight_site, &weight, call, primary);
    qs_pass_on_expert_rows(primary, anchor, header);
    move_on(call, entry, !known, anchor, weight.weight);
    return visit;
}

uint32_t qs_site_of_parameter(const void *address)
{
    const struct qs_op *op = qs_op_named("parameter", QS_OP_OTHER);
    pthread_mutex_lock(&qs_tables_lock);
    uint32_t site = site_count + 1 < QS_MAX_SITES ? number_site(op) : QS_NO_SITE;
    pthread_mutex_unlock(&qs_tables_lock);
    if (site)
        qs_location_add_parameter(site, address);
    return site;
}

uint32_t qs_site_position(uint32_t id)
{
    return site_positions[id];
}

const struct qs_op *qs_site_op(uint32_t id)
{
    return site_ops[id];
}

bool qs_sites_exist(bool on_gpu)
{
    return exists[on_gpu];
}

/* Nothing is freed, since other threads may still point to it. */
static void forget_model(void)
{
    tree = NULL;
    model++;
    qs_locations_forget_neighbours();
    qs_weights_forget();
    qs_passes_forget();
    qs_caches_forget();
    qs_experts_forget();
    memset(&place, 0, sizeof place);
}

void qs_sites_start_anew(void)
{
    pthread_mutex_lock(&qs_tables_lock);
    forget_model();
    pthread_mutex_unlock(&qs_tables_lock);
}

void qs_sites_forget(void)
{
    forget_model();
    site_count = 0;
    exists[false] = exists[true] = false;
    qs_locations_forget();
    qs_baselines_forget();
}
