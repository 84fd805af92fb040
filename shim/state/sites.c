/* A site is an op plus its weight's address and shape. An op with no weight is counted from the
 * last such site on its thread. Row counts are left out, so all batch sizes share a site. */
#include "state/sites.h"

#include <search.h>

#include "process.h"

/* Weightless ops past this many in a row share their sites, or a loop of them would never end. */
enum { MAX_STEPS = 8 };

/* All 64-bit, so that it has no padding to compare. */
struct key {
    uint64_t op, device, weight, previous_site, step;
    int64_t shape[QS_MAX_RANK];
};

struct known_site {
    struct key key;
    uint32_t id;
    struct known_site *before; /* what ran just before its first run */
};

static void *tree;
static uint32_t site_count;
static const struct qs_op *site_ops[QS_MAX_SITES];

/* Where this thread is in the model. */
static _Thread_local struct {
    uint32_t weighted_site, steps;
    struct known_site *last;
    uint32_t new_in_a_row; /* weightless sites, up to and including `last` */
} place;

static int compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(struct key));
}

static struct key key_of(const struct qs_call *call, const struct qs_view *weight)
{
    struct key key = {.op = (uintptr_t)call->op, .device = call->on_gpu ? call->device + 2 : 0};
    if (weight) {
        key.weight = (uintptr_t)weight->data;
        memcpy(key.shape, weight->shape, weight->rank * sizeof *weight->shape);
    } else {
        const struct qs_view *first = &call->operands[0].view;
        key.previous_site = place.weighted_site;
        key.step = place.weighted_site ? place.steps : 0;
        key.shape[0] = first->rank > 1 ? first->shape[first->rank - 1] : 0;
    }
    return key;
}

static struct known_site *add(const struct qs_call *call, const struct key *key)
{
    struct known_site *entry = site_count + 1 < QS_MAX_SITES ? malloc(sizeof *entry) : NULL;
    if (!entry)
        return NULL;
    *entry = (struct known_site){*key, site_count + 1, place.last};
    if (!tsearch(entry, &tree, compare)) {
        free(entry);
        return NULL;
    }
    site_ops[++site_count] = call->op;
    return entry;
}

/* On a model's second pass, the ops in front of its first weight are counted from its last weight,
 * and look new. Reaching that first weight again shows which sites they were. */
static void rejoin_first_pass(const struct known_site *weighted)
{
    const struct known_site *then = weighted->before;
    struct known_site *now = place.last;
    for (uint32_t left = place.new_in_a_row; left && then; left--) {
        if (then->key.op != now->key.op || then->key.weight || then->key.previous_site)
            return;
        now->id = then->id;
        now = now->before;
        then = then->before;
    }
}

struct qs_site qs_site_of(const struct qs_call *call, const struct qs_view *weight)
{
    struct key key = key_of(call, weight);
    pthread_mutex_lock(&qs_tables_lock);
    struct known_site **known = tfind(&key, &tree, compare);
    struct known_site *entry = known ? *known : add(call, &key);
    if (known && weight)
        rejoin_first_pass(entry);
    struct qs_site site = {entry ? entry->id : QS_NO_SITE, !known};
    pthread_mutex_unlock(&qs_tables_lock);

    place.last = entry;
    place.new_in_a_row = entry && !known && !weight ? place.new_in_a_row + 1 : 0;
    if (weight) {
        place.weighted_site = site.id;
        place.steps = 0;
    } else if (place.steps < MAX_STEPS) {
        place.steps++;
    }
    return site;
}

const struct qs_op *qs_site_op(uint32_t id)
{
    return site_ops[id];
}

void qs_sites_forget(void)
{
    tree = NULL;
    site_count = 0;
    memset(&place, 0, sizeof place);
}
